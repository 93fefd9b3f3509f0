"""Runs vendor tools, whose driver calls can hang for good."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection

from devices.errors import Unreachable

TIMEOUT_SECONDS = 20
# Where WSL, Jetson and ROCm keep their tools. A service's PATH has few of these.
FOLDERS = ["/usr/lib/wsl/lib", "/usr/sbin", "/opt/rocm/bin"]

# `run_tool`, or what gives the same for another machine.
Run = Callable[..., bytes]

_stuck: dict[str, subprocess.Popen[bytes]] = {}


class ToolFailed(Unreachable):
    """The tool ran to its end, and reported an error."""

    def __init__(self, name: str, code: int, output: bytes, errors: bytes) -> None:
        words = " ".join((errors[:500] + b" " + output[:500]).decode(errors="replace").split())
        super().__init__(f"{name} failed with code {code}: {words or 'no output'}")
        self.code, self.output = code, output


def find_tool(name: str) -> str | None:
    return shutil.which(name) or shutil.which(name, path=":".join(FOLDERS))


def run_tool(*command: str, tolerated_codes: Collection[int] = (), seconds: float = 0) -> bytes:
    """The standard output. Raises `Unreachable`, quoting the tool, if it fails or hangs."""
    name, seconds = command[0], seconds or TIMEOUT_SECONDS
    if name in _stuck and _stuck[name].poll() is None:
        raise Unreachable(f"{name} is still stuck in the driver from an earlier call.")
    # Files rather than pipes, and no wait after KILL: a process stuck in a driver ignores it.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        try:
            process = subprocess.Popen(
                [find_tool(name) or name, *command[1:]],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=errors,
            )
            process.wait(seconds)
        except OSError as error:
            raise Unreachable(f"{name} could not be run: {error.strerror}.") from error
        except subprocess.TimeoutExpired:
            process.kill()
            _stuck[name] = process
            raise Unreachable(f"{name} gave no answer in {seconds:g} seconds.") from None
        output.seek(0)
        errors.seek(0)
        if process.returncode not in (0, *tolerated_codes):
            raise ToolFailed(name, process.returncode, output.read(), errors.read(500))
        return output.read()
