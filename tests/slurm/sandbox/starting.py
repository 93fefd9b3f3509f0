"""What a start takes, with root or without."""

import fcntl
import shutil
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tests.sandboxing.errors import SandboxError

from .configuration import PATH, PYTHON

PATIENCE_SECONDS = 180
# Programs, with their Debian packages.
WITHOUT_ROOT = {
    "munged": "munge",
    "slurmctld": "slurmctld",
    "slurmd": "slurmd",
    "sbatch": "slurm-client",
    "slurmdbd": "slurmdbd",
    "mariadbd": "mariadb-server",
    PYTHON: "python3",
}
WITH_ROOT = WITHOUT_ROOT | {
    "sshd": "openssh-server",
    "sudo": "sudo",
    "ip": "iproute2",
    "nsenter": "util-linux",
}


def missing_programs(packages: Mapping[str, str] = WITH_ROOT) -> str | None:
    absent = [program for program in packages if not shutil.which(program, path=PATH)]
    cure = f"sudo apt install --no-install-recommends {' '.join(map(packages.__getitem__, absent))}"
    return f"The Slurm sandbox needs {', '.join(absent)}. Run `{cure}`" if absent else None


def need_programs(packages: Mapping[str, str]) -> None:
    if missing := missing_programs(packages):
        raise SandboxError(f"{missing}.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise SandboxError(f"A sandbox is already running in {folder}.") from None
        yield


def wait_until(
    is_ready: Callable[[], bool], log: Path, is_alive: Callable[[], bool] = lambda: True
) -> None:
    start = time.monotonic()
    while not is_ready():
        waited = time.monotonic() - start
        if waited > PATIENCE_SECONDS or (waited > 5 and not is_alive()):
            raise failure("Gave up waiting", log)
        time.sleep(min(0.05 + waited / 20, 0.5))


def failure(what: str, log: Path) -> SandboxError:
    last_words = "\n".join(log.read_text(errors="replace").splitlines()[-12:])
    return SandboxError(f"{what}. The end of {log}:\n{last_words}")


def is_open(port: int, host: str = "127.0.0.1") -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
