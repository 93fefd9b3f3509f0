"""A real Hadoop cluster on loopback. Only its GPUs and NPUs are simulated."""

from .cluster import Sandbox
from .errors import SandboxError

__all__ = ["Sandbox", "SandboxError"]
