"""Keeps a task's log and outputs copied to HDFS. YARN may kill a container at any moment."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import posixpath
import re
import time
from typing import Any, Dict, Iterable, Iterator, Tuple

from jobs.runner import documents, layout
from jobs.runner.work import Record
from jobs.runner.yarn.hdfs import Hdfs
from jobs.runner.yarn.stored import LINK_SUFFIX, files_to_store, stored_mode, stored_path

Files = Dict[str, Tuple[str, os.stat_result]]

SETTLED_SECONDS = 2
MOST_KEPT_SECONDS = 600
MOST_HELD_SECONDS = 60
# After this long it looks again, or a new checkpoint would wait for a whole data set.
ROUND_SECONDS = 30
BATCH = 100
# Metrics and logs, which a run may never leave alone, and of which any first part is of use.
ONLY_GROWS = re.compile(r"\.(jsonl|csv|log)$|\.tfevents\.", re.IGNORECASE)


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
    """Of one folder of one task. In HDFS, all tasks' output folders are one."""

    def __init__(
        self, hdfs: Hdfs, record: Record, remote: str, *, owns_record: bool = True
    ) -> None:
        self._hdfs, self._record, self._remote = hdfs, record, remote
        self._published: dict[str, Any] | None = {} if owns_record else None
        self._copied: dict[str, tuple[int, ...]] = {}
        self._gone_at: dict[str, float] = {}
        self._held_at: dict[str, float] = {}

    def adopt(self, stored: dict[str, Any], document: dict[str, Any]) -> None:
        """Call once the files that HDFS has already are in place."""
        files, _ = files_to_store(self._record)
        # One that the job's own files have replaced is deleted by the next round.
        self._copied = {name: _version(files[name][1]) if name in files else () for name in stored}
        if self._published is not None:
            self._published = document

    def sync(self, *, final: bool) -> float:
        """Copy all that can be copied, then raise for the first file that could not.

        Return the CPU seconds that looking for changes took.
        """
        began = time.thread_time()
        if final:
            self._record.unlock()
        unreadable: dict[str, OSError] = {}
        present, record = files_to_store(self._record, unreadable.__setitem__)
        if not os.path.isdir(self._record.root):
            return 0  # A NodeManager that restarts clears away containers that are still running.
        folders: dict[str, Files] = {}
        for name, (path, info) in present.items():
            if self._copied.get(name) != _version(info):
                folders.setdefault(posixpath.dirname(name), {})[name] = path, info
        cost, looked = time.thread_time() - began, time.monotonic()
        if self._published is not None and record.document() != self._published:
            content = documents.encode(record.document())
            self._hdfs.publish_bytes(self._remote + layout.RECORD, content)
            self._published = record.document()

        problems = [f"{path}: {e}" for path, e in unreadable.items() if _is_problem(e, final)]
        unseen = set(map(stored_path, unreadable))
        gone = {n for n in self._copied.keys() - present.keys() if unseen.isdisjoint(_up_from(n))}
        # HDFS lets no file replace a folder, and no folder a file.
        wanted = {above for folder in folders for above in _up_from(folder)}
        in_the_way = {n for n in gone if n in wanted or any(p in present for p in _up_from(n))}
        self._delete(in_the_way)
        held = set() if final else self._being_filled(folders)
        # Checkpoints are a few files in a folder, and data sets a great many.
        due = [
            (name, file)
            for files in sorted(folders.values(), key=len)
            for name, file in files.items()
            if ONLY_GROWS.search(name) or held.isdisjoint(_up_from(name))
        ]
        for start in range(0, len(due), BATCH):
            if final or time.monotonic() - looked < ROUND_SECONDS:
                problems += self._copy(dict(due[start : start + BATCH]), final)
        if problems:
            raise OSError(problems[0])
        self._delete_gone(gone - in_the_way, present)
        return cost

    def _being_filled(self, changed: dict[str, Files]) -> set[str]:
        """New folders with a file at work in them: a checkpoint should appear with all of its."""
        parents = set(map(posixpath.dirname, self._copied))
        known = {"", *(above for folder in parents for above in _up_from(folder))}
        busy = {
            above
            for folder, files in changed.items()
            if any(_is_unsettled(i) and not ONLY_GROWS.search(n) for n, (_, i) in files.items())
            for above in _up_from(folder)
        }
        now, new = time.monotonic(), busy - known
        self._held_at = {folder: self._held_at.get(folder, now) for folder in new}
        return {folder for folder, at in self._held_at.items() if now - at < MOST_HELD_SECONDS}

    def _copy(self, files: Files, final: bool) -> list[str]:
        """They are all sent, and then shown in the order that they were written.

        Return what went wrong.
        """
        drafts, problems, made = {}, [], set()
        for number, (name, (path, _)) in enumerate(files.items()):
            try:
                if draft := self._draft(name, path, number, final):
                    drafts[name] = draft
            except FileNotFoundError:
                continue
            except OSError as error:
                if _is_problem(error, final):
                    problems.append(f"{path}: {error}")
        for name, (sent, info) in sorted(drafts.items(), key=lambda pair: pair[1][1].st_mtime_ns):
            try:
                if (folder := posixpath.dirname(f"{self._remote}/{name}")) not in made:
                    self._hdfs.make_folder(folder)
                    made.add(folder)
                self._hdfs.reveal(sent, f"{self._remote}/{name}")
                self._copied[name] = _version(info)
            except OSError as error:
                problems.append(f"{files[name][0]}: {error}")
        return problems

    def _draft(
        self, name: str, path: str, number: int, final: bool
    ) -> tuple[str, os.stat_result] | None:
        """None for a file that is still being written: half must not replace a whole one."""
        local = f"{self._record.root}/{path}"
        if name.endswith(LINK_SUFFIX):
            info, target = os.lstat(local), os.fsencode(self._record.link_target(path))
            return self._hdfs.draft(io.BytesIO(target), len(target), number, info), info
        must_be_whole = not (final or ONLY_GROWS.search(name))
        with open(local, "rb") as file:
            info = os.fstat(file.fileno())
            if must_be_whole and _is_unsettled(info):
                return None
            draft = self._hdfs.draft(file, info.st_size, number, info)
            if must_be_whole and _version(os.fstat(file.fileno())) != _version(info):
                return None
        return draft, info

    def _delete_gone(self, gone: set[str], present: Files) -> None:
        is_waiting = bool(present.keys() - self._copied.keys())
        now = time.monotonic()
        self._gone_at = {name: self._gone_at.get(name, now) for name in gone}
        # An old checkpoint stays until the next is safe. But some files are never finished.
        self._delete(
            n for n in gone if not is_waiting or now - self._gone_at[n] > MOST_KEPT_SECONDS
        )

    def _delete(self, names: Iterable[str]) -> None:
        emptied = set()
        for name in names:
            self._hdfs.delete(f"{self._remote}/{name}")
            del self._copied[name]
            emptied.add(posixpath.dirname(name))
        for folder in emptied - set(map(posixpath.dirname, self._copied)):
            with contextlib.suppress(OSError):  # HDFS refuses unless it is empty.
                while folder:
                    self._hdfs.delete(f"{self._remote}/{folder}")
                    folder = posixpath.dirname(folder)


def _up_from(name: str) -> Iterator[str]:
    """Itself and each folder that it lies in. The top's name is empty."""
    yield name
    while name:
        yield (name := posixpath.dirname(name))


def _is_problem(error: OSError, final: bool) -> bool:
    """The last round unlocks what it may not read. No round can reach a path that is too long."""
    return error.errno != errno.ENAMETOOLONG and (final or not isinstance(error, PermissionError))


def _is_unsettled(info: os.stat_result) -> bool:
    return abs(time.time() - info.st_mtime) < SETTLED_SECONDS


def _version(info: os.stat_result) -> tuple[int, ...]:
    return info.st_size, info.st_mtime_ns, stored_mode(info)
