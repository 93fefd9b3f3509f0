"""Runs one daemon, and ends it and all that it started when standard input closes.

The pipe closes however the parent dies. A line on it kills the daemon alone. Standard output
closes when the daemon has exited.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def children() -> list[int]:
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(stat.read_bytes().rpartition(b")")[2].split()[1])
            if parent == os.getpid():
                found.append(int(stat.parent.name))
    return found


def reap() -> list[int]:
    ended = []
    with contextlib.suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            ended.append(pid)
    return ended


def watch(daemon: int) -> None:
    running = True
    while True:
        if select.select([0], [], [], 0.2)[0]:
            if not os.read(0, 64):
                return
            if running:
                os.kill(daemon, signal.SIGKILL)
        if daemon in reap() and running:
            running = False
            os.close(1)


def main(command: list[str]) -> None:
    # Containers start their own sessions and outlive a NodeManager. This makes them ours then.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    streams = [(os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0), (os.POSIX_SPAWN_DUP2, 2, 1)]
    try:
        watch(os.posix_spawn(command[0], command, os.environ, file_actions=streams))
    finally:
        # Each round hands us the orphans of the one before.
        while pids := children():
            for pid in pids:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


if __name__ == "__main__":
    main(sys.argv[1:])
