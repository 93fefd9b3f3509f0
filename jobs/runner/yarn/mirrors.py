"""Keeps a task's log and outputs copied to HDFS. YARN may kill a container at any moment."""

from __future__ import annotations

import os
import stat
import time
from typing import Iterator

from jobs.runner import layout
from jobs.runner.yarn.hdfs import Hdfs
from jobs.runner.yarn.names import real_path, stored_path

SETTLED_SECONDS = 2


class LogMirror:
    def __init__(self, hdfs: Hdfs, local: str, remote: str) -> None:
        self._hdfs, self._local, self._remote = hdfs, local, remote
        self._copied = 0

    def sync(self) -> None:
        with open(self._local, "rb") as log:
            size = os.fstat(log.fileno()).st_size
            if size == self._copied:
                return
            # After a failed append nobody knows how much arrived, so the next copy starts over.
            copied, self._copied = self._copied, 0
            if 0 < copied < size:
                log.seek(copied)
                self._hdfs.append(self._remote, log, size - copied)
            else:
                self._hdfs.publish(self._remote, log, size)
            self._copied = size


class OutputMirror:
    """Each task has a folder of its own on its node. In HDFS, all of them merge."""

    def __init__(self, hdfs: Hdfs, local: str) -> None:
        self._hdfs, self._local = hdfs, os.path.realpath(local)
        self._copied: dict[str, tuple[int, int]] = {}

    def restore(self) -> None:
        """Fetch what earlier attempts left."""
        for stored, size in self._hdfs.files(layout.OUTPUTS):
            path = real_path(stored)
            target = os.path.join(self._local, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            with open(target, "wb") as file:
                self._hdfs.download(f"{layout.OUTPUTS}/{stored}", file)
            if os.path.getsize(target) != size:
                raise OSError(f"Only part of the earlier output {path} arrived from HDFS.")
            self._copied[path] = _version(os.stat(target))

    def sync(self, *, final: bool) -> None:
        """Copy all that can be copied, then raise for the first file that could not."""
        present = dict(self._files())
        problems = []
        waiting = False
        for path, info in present.items():
            if self._copied.get(path) == _version(info):
                continue
            # Half a checkpoint must not replace a whole one.
            if not final and abs(time.time() - info.st_mtime) < SETTLED_SECONDS:
                waiting = waiting or path not in self._copied
                continue
            try:
                with open(os.path.join(self._local, path), "rb") as file:
                    self._hdfs.publish(_remote(path), file, info.st_size)
                self._copied[path] = _version(info)
            except OSError as error:
                problems.append(f"{path}: {error}")
        if problems:
            raise OSError(problems[0])
        # An old checkpoint goes only once the one that replaces it is safe.
        for path in () if waiting else set(self._copied) - set(present):
            self._hdfs.delete(_remote(path))
            del self._copied[path]

    def _files(self) -> Iterator[tuple[str, os.stat_result]]:
        """A link such as `last.ckpt` counts as its target, unless that is outside the folder."""
        for folder, _, names in os.walk(self._local):
            for name in names:
                path = os.path.join(folder, name)
                try:
                    info = os.stat(path)
                except OSError:
                    continue
                is_inside = os.path.realpath(path).startswith(self._local + os.sep)
                if is_inside and stat.S_ISREG(info.st_mode):
                    yield os.path.relpath(path, self._local), info


def _remote(path: str) -> str:
    return f"{layout.OUTPUTS}/{stored_path(path)}"


def _version(info: os.stat_result) -> tuple[int, int]:
    return info.st_size, info.st_mtime_ns
