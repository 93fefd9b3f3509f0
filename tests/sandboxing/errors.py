class SandboxError(Exception):
    """The sandbox cannot run. The message says why."""
