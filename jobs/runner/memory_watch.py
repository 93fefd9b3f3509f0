"""Limits a task's memory where no cgroup can, by measuring it again and again.

It counts what a cgroup could not reclaim: anonymous memory, swapped or not, shared memory, and
files in the task's tmpfs. A page that several processes share counts once. Cached files are free.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import Container

from jobs.runner import processes
from jobs.runner.mount_table import mounts_of

PAUSE_SECONDS = 0.2
LONGEST_PAUSE_SECONDS = 10
# Shared mappings with these names are memory; any other is a file or a device.
SHARED_MEMORY = (b"/dev/zero", b"/dev/shm/", b"/memfd:", b"/SYSV", b"[anon_shmem")


class MemoryWatch:
    """Watches the descendants of this process. Start it once their confinement is complete."""

    def __init__(self, limit_mib: int, *, confined: bool, shm: str | None, share: float) -> None:
        """`shm` is the job's common /dev/shm, of which this task answers for `share`."""
        self.exceeded = False
        self._limit = limit_mib << 20
        self._confined, self._shm, self._share = confined, shm, share
        # Reading a large process's page tables takes seconds, and the log must not wait for it.
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self) -> None:
        pause, was_over = PAUSE_SECONDS, False
        while not self.exceeded:
            time.sleep(pause)
            began = time.thread_time()
            is_over = self._is_over()
            # Twice, since a process and its child both show all of their pages during a vfork.
            self.exceeded, was_over = is_over and was_over, is_over
            rest = max(PAUSE_SECONDS, 30 * (time.thread_time() - began))  # About 3% of a core.
            pause = 0.05 if is_over else min(rest, LONGEST_PAUSE_SECONDS)

    def _is_over(self) -> bool:
        pids = processes.descendants(os.getpid())
        # The first is bubblewrap, which stays outside, and the second is the supervisor.
        tmpfs = _own_tmpfs(pids[1]) if self._confined and len(pids) > 1 else {}
        common = _files_in(self._shm) if self._shm else {}
        room = self._limit - sum(tmpfs.values()) - self._share * sum(common.values())
        counted = {*tmpfs, *common}
        # The first sum is cheap, and too high whenever pages are shared.
        if sum(map(_resident, pids)) <= room:
            return False
        return sum(_proportional(pid, counted) for pid in pids) > room


def _own_tmpfs(pid: int) -> dict[int, int]:
    """Bytes by device, for each tmpfs that exists only within the confinement."""
    used = {}
    with contextlib.suppress(OSError):
        outside = {mount.device for mount in mounts_of("/proc/self")}
        for mount in mounts_of(f"/proc/{pid}"):
            if mount.kind == "tmpfs" and mount.device not in outside:
                path = f"/proc/{pid}/root{mount.point}"
                with contextlib.suppress(OSError):
                    if os.stat(path).st_dev == mount.device:  # Else another mount covers it.
                        info = os.statvfs(path)
                        used[mount.device] = (info.f_blocks - info.f_bfree) * info.f_frsize
    return used


def _files_in(folder: str) -> dict[tuple[int, int], int]:
    """Bytes by device and inode."""
    sizes = {}
    with contextlib.suppress(RecursionError):
        for parent, _, names in os.walk(folder):
            for name in names:
                with contextlib.suppress(OSError):
                    info = os.lstat(os.path.join(parent, name))
                    sizes[info.st_dev, info.st_ino] = 512 * info.st_blocks
    return sizes


def _resident(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/status", "rb") as status:
            counted = (b"RssAnon:", b"RssShmem:", b"VmSwap:")
            return sum(int(line.split()[1]) << 10 for line in status if line.startswith(counted))
    except OSError:
        return 0


def _proportional(pid: int, counted: Container[object]) -> int:
    """Its share of each page that it maps, but for the tmpfs and files that are `counted`."""
    kib = pss = 0
    is_shared_memory = False
    try:
        with open(f"/proc/{pid}/smaps", "rb") as mappings:
            for line in mappings:
                words = line.split()
                if not words[0].endswith(b":"):
                    device = os.makedev(*(int(part, 16) for part in words[3].split(b":")))
                    is_counted = device in counted or (device, int(words[4])) in counted
                    is_shared_memory = (
                        words[1].endswith(b"s")
                        and b"".join(words[5:6]).startswith(SHARED_MEMORY)
                        and not is_counted
                    )
                elif words[0] == b"Pss:":
                    pss = int(words[1])
                elif words[0] == b"Anonymous:":
                    kib += pss if is_shared_memory else min(pss, int(words[1]))
                elif words[0] == b"SwapPss:":
                    kib += int(words[1])
    except OSError:  # It has ended, or made itself unreadable.
        return _resident(pid)
    return kib << 10
