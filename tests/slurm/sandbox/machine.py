"""The sandbox's namespaces, and the ways into them."""

import contextlib
import os
import shlex
import stat
import subprocess
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from tests.sandboxing.errors import SandboxError

from .add_account import HOMES
from .configuration import ADD_ACCOUNT, HERE, PATH
from .starting import failure

CONTROLLERS = ("freezer", "devices", "memory")
# Where boot.sh leaves the machine's own files in sight, for root.
OUTSIDE = "/run/sandbox/private/machine"
NAMESPACES = ("--mount", "--uts", "--ipc", "--pid", "--cgroup")
ENTER = """\
#!/bin/sh
# Takes an account, which is made if it is new, and a command to run in place of a shell.
account=${{1:?Name an account, such as your name in the portal.}}
shift
[ $# -gt 0 ] || set -- bash
{nsenter} {add_account} "$account" </dev/null || exit
exec {nsenter} setpriv --reuid "$account" --regid "$account" --init-groups --reset-env \\
  sh -c 'cd && exec "$@"' sh "$@"
"""


def own_cgroups() -> list[Path]:
    """Of version 1, and only if all that Slurm needs are there."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = [Path(f"/sys/fs/cgroup/{name}{path}") for _, name, path in lines if name in CONTROLLERS]
    usable = [cgroup for cgroup in found if os.access(cgroup / "cgroup.procs", os.W_OK)]
    return usable if len(usable) == len(CONTROLLERS) else []


class Machine:
    def __init__(self, folder: Path) -> None:
        self.folder = Path(folder).resolve()
        self.pid = 0  # Of the namespaces' first process, as seen from outside.

    def run(
        self, account: str, *argv: object, input: str = "", check: bool = True, timeout: float = 120
    ) -> subprocess.CompletedProcess[str]:
        """Run a command in the account's home, with a clean environment."""
        done = subprocess.run(
            [*self.prefix(account), *map(str, argv)],
            env={"PATH": PATH, "LANG": "C.UTF-8"},
            input=input,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            umask=0o022,
        )
        if check and done.returncode:
            said = f"{done.stdout}{done.stderr}".strip()
            raise SandboxError(f"`{shlex.join(map(str, argv))}` failed: {said}")
        return done

    def prefix(self, account: str) -> list[str]:
        """Put before a command, to run it inside. It keeps the variables that it is given."""
        home = "/" if account == "root" else self.home(account)
        return [
            *self._nsenter("--net"),
            *("setpriv", f"--reuid={account}", f"--regid={account}", "--init-groups"),
            *("env", f"--chdir={home}", f"HOME={home}", f"USER={account}", f"LOGNAME={account}"),
        ]

    def home(self, account: str) -> Path:
        return Path(HOMES, account)

    def outside(self, path: str | Path) -> Path:
        """Where this process finds a file of the sandbox."""
        return Path(f"/proc/{self.pid}/root{path}")

    def write(self, path: str | Path, text: str, mode: int = 0o644) -> None:
        self.run("root", "install", "-D", f"--mode={mode:o}", "/dev/stdin", path, input=text)

    def share(self, *folders: str | Path) -> None:
        """Let every account reach these folders of the machine, at their own paths.

        A closed folder above one, such as a home, is covered by an open one that has nothing else.
        """
        for folder in (Path(folder).resolve() for folder in folders):
            for above in reversed(folder.parents):
                inside = self.outside(above)
                if inside.exists() and not inside.stat().st_mode & stat.S_IXOTH:
                    self.run("root", "mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", above)
            if not (self.outside(folder).exists() and self.outside(folder).samefile(folder)):
                self.run("root", "mkdir", "-p", folder)
                self.run("root", "mount", "--bind", f"{OUTSIDE}{folder}", folder)

    def processes(self, node: str | None = None) -> list[psutil.Process]:
        """All of the sandbox, or those under a node's host name."""
        kind = "uts" if node else "pid"
        ours = self.outside(f"/run/sandbox/{node}") if node else Path(f"/proc/{self.pid}/ns/pid")
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if ours.samefile(f"/proc/{pid}/ns/{kind}"):
                    found.append(psutil.Process(pid))
        return found

    def _nsenter(self, *more: str) -> list[str]:
        return ["nsenter", f"--target={self.pid}", *NAMESPACES, *more]

    def _spawn(self, name: str, *argv: object, network: bool = True) -> None:
        """It becomes a child of the sandbox's first process, whoever starts it."""
        command = [*self._nsenter(*["--net"] * network), "setsid", "--fork", *map(str, argv)]
        with self.log(name).open("ab") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            subprocess.run(command, env={"PATH": PATH}, umask=0o022, check=True, **streams)

    def log(self, name: str) -> Path:
        return self.folder / f"log/{name}.log"

    @contextlib.contextmanager
    def booted(self, parents: list[Path]) -> Iterator[None]:
        name = f"gpuyard-slurm-{uuid.uuid4().hex[:8]}"
        command = [sys.executable, "-IS", HERE / "keeper.py", self.folder]
        with self.log("boot").open("wb") as log:
            keeper = subprocess.Popen(
                [*command, *(parent / name for parent in parents)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env={"PATH": PATH},
                cwd="/",
                start_new_session=True,
            )
        with keeper:
            assert keeper.stdout
            if not (line := keeper.stdout.readline()):
                keeper.communicate()
                raise failure("The sandbox did not boot", self.log("boot"))
            self.pid = int(line)
            (enter := self.folder / "enter").write_text(
                ENTER.format(nsenter=shlex.join(self._nsenter("--net")), add_account=ADD_ACCOUNT)
            )
            enter.chmod(0o755)
            try:
                yield
            finally:
                enter.unlink()
