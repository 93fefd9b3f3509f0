"""A real Hadoop cluster on loopback. Only its GPUs and NPUs are simulated."""

from tests.sandboxing.errors import SandboxError

from .cluster import Sandbox

__all__ = ["Sandbox", "SandboxError"]
