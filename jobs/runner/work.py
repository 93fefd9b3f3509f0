"""Tells which of the files in a work folder or an output folder are outputs.

Each such folder has a record beside it of what was put there before the command started. The
rest is the command's doing, so outputs can be listed while it runs and kept if its runner dies.
"""

from __future__ import annotations

import os
import stat
import zlib
from collections import Counter
from fnmatch import fnmatchcase
from typing import Any, Callable, Iterator

from jobs.runner import documents, layout, trees

CACHES = ("__pycache__", "node_modules")
FINGERPRINT_BYTES = 256 << 10
MAX_NOTES = 50  # Of each kind.

REMADE = "Left out, since it can be made again"
EXCLUDED = "Left out by `outputs.exclude`"
SPECIAL = "Left out, since it is a pipe, a socket or a device"
UNLOCKED = "Made accessible to its owner, so that it could be kept"


class Record:
    def __init__(self, root: str, document: dict[str, Any] | None = None) -> None:
        document = document or {}
        self.root = root
        # By path: a file's size, time and fingerprint, or nothing for a folder.
        self.given: dict[str, list[int]] = document.get("given", {})
        self.exclude: list[str] = document.get("exclude", [])
        self.notes: dict[str, str] = document.get("notes", {})  # For the job's page, by path.
        self.hard_links: dict[str, str] = document.get("hard_links", {})  # Only HDFS needs these.
        self.borrows: bool = document.get("borrows", False)  # See `restoring.lends_work`.
        self._noted = Counter(self.notes.values())
        self._is_work = os.path.basename(root) != layout.OUTPUTS

    @classmethod
    def of(cls, root: str) -> Record:
        return cls(root, documents.read(root + layout.RECORD))

    def document(self) -> dict[str, Any]:
        names = ("given", "exclude", "notes", "hard_links", "borrows")
        return {name: getattr(self, name) for name in names if getattr(self, name)}

    def save(self) -> None:
        if self.document():
            documents.replace(self.root + layout.RECORD, self.document())
        elif os.path.exists(self.root + layout.RECORD):
            os.unlink(self.root + layout.RECORD)

    def note(self, path: str, text: str) -> None:
        if self._noted[text] < MAX_NOTES and self.notes.get(path) != text:
            self.notes[path] = text
            self._noted[text] += 1

    def is_as_given(self, path: str, info: os.stat_result) -> bool:
        given = self.given.get(path)
        if not given or stat.S_ISDIR(info.st_mode):
            return False
        # A power cut can leave a new file empty, with its time.
        return info.st_mtime_ns == given[1] and info.st_size in (given[0], 0)

    def excludes(self, path: str, is_folder: bool = True) -> bool:
        return any(_matches(p, path) for p in self.exclude if is_folder or not p.endswith("/"))

    def why_left_out(self, path: str, mode: int) -> str:
        """Empty if it is not. What lies in a folder that is left out goes with it."""
        if self.exclude and self.excludes(path, stat.S_ISDIR(mode)):
            return EXCLUDED
        if not stat.S_ISDIR(mode):
            return "" if stat.S_ISREG(mode) or stat.S_ISLNK(mode) else SPECIAL
        if not self._is_work:
            return ""
        marks = (f"{self.root}/{path}/{name}" for name in ("pyvenv.cfg", "conda-meta"))
        is_remade = os.path.basename(path) in CACHES or any(map(os.path.lexists, marks))
        return REMADE if is_remade else ""

    def sort(
        self, within: str = "", unreadable: Callable[[str, OSError], None] = lambda *_: None
    ) -> Iterator[tuple[str, os.stat_result, str]]:
        """All that is there, as an `output`, as `given` or as `left out`, which is noted."""
        why = ""
        for path, info in trees.walk(self.root, lambda _: not why, unreadable, within):
            is_given_folder = stat.S_ISDIR(info.st_mode) and path in self.given
            if self.is_as_given(path, info):
                yield path, info, "given"
            elif why := self.why_left_out(path, info.st_mode):
                self.note(path, why)
                yield path, info, "left out"
            else:
                yield path, info, "given" if is_given_folder else "output"

    def unlock(self) -> None:
        """Root reads everything. Anyone else has to undo a task's `chmod 000` first."""
        if not (os.geteuid() and trees.is_folder(self.root)):
            return
        os.chmod(self.root, stat.S_IMODE(os.stat(self.root).st_mode) | 0o700)
        for path, info in trees.walk(self.root):
            needed = 0o700 if stat.S_ISDIR(info.st_mode) else 0o400
            if info.st_mode & needed != needed and info.st_uid == os.geteuid():
                os.chmod(f"{self.root}/{path}", stat.S_IMODE(info.st_mode) | needed)
                self.note(path, UNLOCKED)

    def link_target(self, path: str) -> str:
        """Relative if the link ends in this folder, so that it still does wherever that goes."""
        target = os.readlink(f"{self.root}/{path}")
        confined = f"{layout.CONFINED_ROOT}/{layout.WORK if self._is_work else layout.OUTPUTS}"
        for root in (self.root, os.path.realpath(self.root), confined):
            if f"{target}/".startswith(f"{root}/"):
                return os.path.relpath(target, os.path.dirname(f"{root}/{path}"))
        return target


def fingerprint(path: str, info: os.stat_result) -> int:
    """Tells, on `resume`, whether the user has given another version of a file."""
    if stat.S_ISLNK(info.st_mode):
        return zlib.crc32(os.fsencode(os.readlink(path)))
    with open(path, "rb", 0) as file:
        start = file.read(min(info.st_size, FINGERPRINT_BYTES))
    return zlib.crc32(start, info.st_size & 0xFFFFFFFF)


def _matches(pattern: str, path: str) -> bool:
    """As in .gitignore: a bare name matches at any depth, and `**` any number of folders."""
    if "/" not in (pattern := pattern.rstrip("/")):
        return fnmatchcase(path.rpartition("/")[2], pattern)
    names, reached = path.split("/"), {0}
    for part in pattern.split("/"):
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif part not in ("", "."):
            reached = {n + 1 for n in reached if n < len(names) and fnmatchcase(names[n], part)}
        if not reached:
            return False
    return len(names) in reached
