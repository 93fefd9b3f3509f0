"""How a folder of outputs is kept in HDFS, which has no links, no holes and fewer names."""

from __future__ import annotations

import contextlib
import io
import os
import re
import stat
from typing import IO, Any, Callable, Iterator, NamedTuple
from urllib.parse import quote, unquote

from jobs.runner import layout, trees
from jobs.runner.work import Record

# A link is kept as a file that holds its destination, under its name and this, which no escaped
# name can hold.
LINK_SUFFIX = "%link"
UNSAFE = re.compile(r"[%:\x00-\x1f\udc80-\udcff]|(?<![^/])\.(?=snapshot(/|$))")
HOLE_BYTES = 64 << 10
MAX_LINK_BYTES = 4096


class StoredFile(NamedTuple):
    size: int
    modified_ms: int
    mode: int


def stored_path(path: str) -> str:
    return UNSAFE.sub(lambda m: quote(m[0], errors="surrogateescape").replace(".", "%2E"), path)


def real_path(stored: str) -> str:
    return unquote(stored, errors="surrogateescape")


def stored_mode(info: os.stat_result) -> int:
    return info.st_mode & 0o755 | 0o600


def files_to_store(
    record: Record, unreadable: Callable[[str, OSError], None] = lambda *_: None
) -> tuple[dict[str, tuple[str, os.stat_result]], Record]:
    """Each output's path and facts by its stored name, and the record to store with them.

    A link to a file, such as `last.ckpt`, is also stored as a copy, to download.
    """
    files: dict[str, tuple[str, os.stat_result]] = {}
    kept = Record(record.root, {"notes": record.notes, "borrows": record.borrows})
    first_names: dict[int, str] = {}
    top = os.path.realpath(record.root) + os.sep
    for path, info, kind in record.sort(unreadable=unreadable):
        if kind != "output" or stat.S_ISDIR(info.st_mode):
            continue
        if path in record.given:
            kept.given[path] = record.given[path]
        if stat.S_ISLNK(info.st_mode):
            files[stored_path(path) + LINK_SUFFIX] = path, info
            with contextlib.suppress(OSError):
                real = os.path.realpath(f"{record.root}/{path}")
                if real.startswith(top) and stat.S_ISREG((info := os.stat(real)).st_mode):
                    files[stored_path(path)] = path, info
            continue
        files[stored_path(path)] = path, info
        if info.st_nlink > 1:
            kept.hard_links[path] = first_names.setdefault(info.st_ino, path)
    kept.notes = dict(record.notes)
    return files, kept


class HdfsSource:
    """One folder of an earlier run. The job's own user can write anything there."""

    def __init__(
        self,
        name: str,
        files: dict[str, StoredFile],
        document: dict[str, Any],
        download: Callable[[str, IO[bytes]], None],
    ) -> None:
        self.name, self.files = name, files
        self.record = Record(name, _sound(document))
        self.unreadable: dict[str, OSError] = {}
        self._download = download
        self._newest_ms: dict[str, int] = {}
        self._copies: dict[tuple[str, StoredFile], str] = {}

    def entries(self) -> Iterator[tuple[str, bool]]:
        self._newest_ms.clear()
        self._copies.clear()
        for stored, file in self.files.items():
            name = stored[: -len(LINK_SUFFIX)] if stored.endswith(LINK_SUFFIX) else stored
            path = real_path(name)
            parts = path.split("/")
            is_plain = not ({"", ".", ".."} & set(parts) or "\0" in path)
            if not is_plain or stored_path(path) != name or stored + LINK_SUFFIX in self.files:
                continue
            for folder in ("/".join(parts[:depth]) for depth in range(1, len(parts))):
                if folder not in self._newest_ms:
                    yield folder, True
                self._newest_ms[folder] = max(self._newest_ms.get(folder, 0), file.modified_ms)
            yield path, False

    def put(self, path: str, target: str, room: trees.Room) -> None:
        """Times matter: scripts resume from the newest file or folder."""
        stored = stored_path(path)
        if trees.is_folder(target):
            modified_ms = self._newest_ms[path]
        elif link := self.files.get(stored + LINK_SUFFIX):
            destination, modified_ms = io.BytesIO(), link.modified_ms
            if link.size <= MAX_LINK_BYTES:
                self._download(f"{self.name}/{stored}{LINK_SUFFIX}", destination)
            os.symlink(destination.getvalue().replace(b"\0", b"") or b"-", target)
        else:
            file = self.files[stored]
            same, modified_ms = (self.record.hard_links.get(path, ""), file), file.modified_ms
            if same[0] and same in self._copies:
                return os.link(self._copies[same], target)
            self._fetch(path, file, target, room)
            self._copies[same] = target
        os.utime(target, ns=(modified_ms * 10**6,) * 2, follow_symlinks=False)

    def _fetch(self, path: str, file: StoredFile, target: str, room: trees.Room) -> None:
        with _Sparse(target, room) as copy:
            self._download(f"{self.name}/{stored_path(path)}", copy)
            if copy.truncate() != file.size:
                raise OSError(f"Only part of the earlier output {path} arrived from HDFS.")
        os.chmod(target, file.mode & 0o777 | 0o600)


def sources_among(
    files: dict[str, StoredFile],
    read: Callable[[str], dict[str, Any]],
    download: Callable[[str, IO[bytes]], None],
) -> tuple[HdfsSource, dict[int, HdfsSource]]:
    """The output folder and each task's work folder, given an attempt's files by their paths."""
    folders: dict[str, dict[str, StoredFile]] = {layout.OUTPUTS: {}}
    pattern = re.compile(rf"({layout.OUTPUTS}|{layout.WORK}/(?:0|[1-9][0-9]{{0,3}}))/(.+)", re.S)
    for path, file in files.items():
        if match := pattern.fullmatch(path):
            folders.setdefault(match[1], {})[match[2]] = file
    sources = {
        name: HdfsSource(name, own, read(name + layout.RECORD), download)
        for name, own in folders.items()
    }
    outputs = sources.pop(layout.OUTPUTS)
    return outputs, dict(sorted((int(os.path.basename(n)), s) for n, s in sources.items()))


def _sound(document: dict[str, Any]) -> dict[str, Any]:
    def values_of(key: str, kind: type) -> dict[str, Any]:
        found = document[key] if isinstance(document.get(key), dict) else {}
        return {path: value for path, value in found.items() if isinstance(value, kind)}

    return {
        "given": values_of("given", list),
        "notes": values_of("notes", str),
        "hard_links": values_of("hard_links", str),
        "borrows": document.get("borrows") is True,
    }


class _Sparse(io.FileIO):
    """Leaves a hole for each run of zeros."""

    def __init__(self, path: str, room: trees.Room) -> None:
        super().__init__(path, "xb")
        self._room = room

    def write(self, data: Any) -> int:
        for start in range(0, len(data), HOLE_BYTES):
            piece = bytes(data[start : start + HOLE_BYTES])
            if piece == bytes(len(piece)):
                self.seek(len(piece), os.SEEK_CUR)
                continue
            self._room.take(len(piece))
            while piece:
                piece = piece[super().write(piece) :]
        return len(data)
