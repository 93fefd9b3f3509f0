"""One process of the cluster, held through a keeper."""

import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

KEEPER = Path(__file__).with_name("keeper.py")


class Daemon:
    def __init__(self, command: list[str], environment: dict[str, str], log: Path) -> None:
        self.log = log
        with log.open("ab") as output:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", KEEPER, *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=output,
                bufsize=0,
                cwd=log.parent,
                env=environment,
                start_new_session=True,
            )

    def has_exited(self, wait_seconds: float = 0) -> bool:
        if self._keeper.poll() is not None:
            return True
        assert self._keeper.stdout
        return bool(select.select([self._keeper.stdout], [], [], wait_seconds)[0])

    def kill(self) -> None:
        """Kill the process, and leave what it started running until `stop`."""
        assert self._keeper.stdin
        self._keeper.stdin.write(b"\n")
        self.has_exited(wait_seconds=30)

    @contextmanager
    def paused(self) -> Iterator[None]:
        (process,) = psutil.Process(self._keeper.pid).children()
        process.suspend()
        try:
            yield
        finally:
            process.resume()

    def stop(self) -> None:
        """Kill the process and all that it started."""
        if self._keeper.returncode is None:
            self._keeper.communicate()

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").splitlines()
        return "\n".join([line for line in lines if not line.startswith("\t")][-12:])
