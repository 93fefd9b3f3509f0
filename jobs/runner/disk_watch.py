"""Notices when a task is what fills the state folder's disk, which all jobs and the portal need.

While there is room, this costs one look at the disk for each step of the runner. Once the disk is
nearly at its margin, each task's folders are measured, and one that goes on growing is stopped.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from typing import NamedTuple

from jobs.runner import processes, trees
from jobs.runner.log import MIB, free_bytes

PAUSE_SECONDS = 0.05
# How far ahead it looks, at the rate that the disk is filling: to start measuring, and to stop.
WARNING_SECONDS, STOPPING_SECONDS = 1, 0.25
RECENT_SECONDS = 1


class Use(NamedTuple):
    own: int
    shared: int
    written: int  # By its processes, to anywhere.
    recent: int  # In its own files that have just been written to.


class DiskWatch:
    def __init__(self, folders: list[str], shared: str, margin_mib: int) -> None:
        """The user's other jobs write to `shared` too."""
        self._folders, self._shared, self._margin = folders, shared, margin_mib * MIB
        self._free, self._seen_at = free_bytes(folders[0]), time.monotonic()
        self._fall = self._rate = 0.0
        self._watcher: threading.Thread | None = None
        self._verdict = ""

    def verdict(self) -> str:
        """What to tell the user, once the task has to go. Called all the time."""
        is_watched = self._verdict or (self._watcher and self._watcher.is_alive())
        if self._margin and not is_watched and self._is_near():
            # Measuring many files takes seconds, and the log must not wait for it.
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()
        return self._verdict

    def _is_near(self) -> bool:
        if (now := time.monotonic()) - self._seen_at >= PAUSE_SECONDS:
            free = free_bytes(self._folders[0])
            self._fall = self._free - free if free < self._free else 0
            self._rate, self._free, self._seen_at = self._fall / (now - self._seen_at), free, now
        return self._free - WARNING_SECONDS * self._rate < 1.25 * self._margin

    def _watch(self) -> None:
        first = use = self._measure()
        if first.recent > self._fall / 2:  # One large write can take the disk past the warning.
            first = first._replace(own=first.own - int(min(self._fall, first.recent)))
        pause = PAUSE_SECONDS
        while True:
            written = min(use.shared - first.shared, use.written - first.written)
            growth = use.own - first.own + max(written, 0)
            is_short = self._free - STOPPING_SECONDS * self._rate < self._margin
            # A small writer, such as of metrics, is whom the margin is for.
            if is_short and growth > self._margin / 8 and (use.recent or written > 0):
                self._verdict = (
                    "It was stopped because it was filling the portal's disk. "
                    "What it wrote is kept."
                )
                return
            time.sleep(pause)
            if not self._is_near():
                return
            pause = PAUSE_SECONDS
            if self._fall:
                began, use = time.thread_time(), self._measure()
                pause = max(pause, 5 * (time.thread_time() - began))

    def _measure(self) -> Use:
        written = 0
        for pid in processes.descendants(os.getpid()):
            with contextlib.suppress(OSError), open(f"/proc/{pid}/io") as counts:
                counted = ("wchar:", "write_bytes:")
                written += max(int(line.split()[1]) for line in counts if line.startswith(counted))
        since = time.time() - RECENT_SECONDS
        own, recent = _bytes_in(self._folders, since)
        return Use(own, _bytes_in([self._shared], since)[0], written, recent)


def _bytes_in(folders: list[str], since: float) -> tuple[int, int]:
    """In all, and in the files that have been written to since then."""
    files = {info.st_ino: info for folder in folders for _, info in trees.walk(folder)}.values()
    recent = sum(info.st_blocks for info in files if info.st_mtime >= since)
    return 512 * sum(info.st_blocks for info in files), 512 * recent
