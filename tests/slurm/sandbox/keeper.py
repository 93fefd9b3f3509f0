"""Holds the sandbox's namespaces and cgroups until standard input closes.

The pipe closes however the parent dies. The namespace's first process then exits, upon which the
kernel kills all the others and drops their mounts. That process's id is printed once it is ready.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

LIBC = ctypes.CDLL(None, use_errno=True)
MOUNT, CGROUP, UTS, IPC, PID, NETWORK = (1 << bit for bit in (17, 25, 26, 27, 29, 30))
PR_SET_PDEATHSIG = 1


def unshare(namespaces: int) -> None:
    if LIBC.unshare(namespaces):
        raise OSError(f"Cannot make namespaces: {os.strerror(ctypes.get_errno())}")


def be_init(folder: str, cgroups: list[Path]) -> None:
    LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    outside = os.readlink("/proc/self")
    for cgroup in cgroups:
        (cgroup / "cgroup.procs").write_text("0")
    unshare(MOUNT | CGROUP | UTS | IPC | NETWORK)
    boot = ["sh", Path(__file__).with_name("boot.sh"), folder, *cgroups]
    subprocess.run(boot, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the orphans.
    print(outside, flush=True)
    sys.stdin.read()


def remove(cgroups: list[Path]) -> None:
    deadline = time.monotonic() + 30
    while any(map(Path.exists, cgroups)) and time.monotonic() < deadline:
        for cgroup in cgroups:
            for folder, _, files in os.walk(cgroup, topdown=False):
                with contextlib.suppress(OSError):
                    if "freezer.state" in files:  # A suspended job cannot die until it is thawed.
                        Path(folder, "freezer.state").write_text("THAWED")
                    os.rmdir(folder)
        time.sleep(0.02)


def main(folder: str, *names: str) -> None:
    cgroups = list(map(Path, names))
    for cgroup in cgroups:
        cgroup.mkdir(exist_ok=True)
    try:
        unshare(PID)
        if not (init := os.fork()):
            try:
                be_init(folder, cgroups)
            except (OSError, subprocess.CalledProcessError) as error:
                print(error, file=sys.stderr, flush=True)
            finally:
                os._exit(0)
        os.close(1)
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        try:
            sys.stdin.read()
        finally:
            os.kill(init, signal.SIGKILL)
    finally:
        remove(cgroups)
    os.waitpid(init, 0)


if __name__ == "__main__":
    main(*sys.argv[1:])
