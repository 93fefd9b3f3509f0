"""Sends files and folders between the portal and a gate, with their links, holes and times.

Each message is one item, or a piece of the file before it. Whoever receives trusts none of them.
"""

from __future__ import annotations

import contextlib
import json
import os
import stat
import struct
from typing import IO, Callable, Iterable, Iterator

from jobs.runner import trees
from jobs.runner.slurm.frames import CHUNK_BYTES

ITEM, PIECE = b"i", b"p"
OFFSET = struct.Struct(">Q")
PIECE_BYTES = CHUNK_BYTES - 1 - OFFSET.size


def pack(root: str, names: Iterable[str]) -> Iterator[bytes]:
    """Those of the names in `root` that exist, with all that they hold."""
    first_names: dict[int, str] = {}
    for path, info in _walk(root, names):
        kind, detail = "folder", ""
        if stat.S_ISLNK(info.st_mode):
            kind, detail = "link", os.readlink(f"{root}/{path}")
        elif stat.S_ISREG(info.st_mode):
            detail = first_names.setdefault(info.st_ino, path) if info.st_nlink > 1 else path
            kind = "file" if detail == path else "same"
        elif not stat.S_ISDIR(info.st_mode):
            continue
        facts = [info.st_size, info.st_mode & 0o777, info.st_mtime_ns]
        yield ITEM + json.dumps([kind, path, detail, *facts]).encode()
        if kind == "file":
            yield from _pieces(f"{root}/{path}", info.st_size)


def _walk(root: str, names: Iterable[str]) -> Iterator[tuple[str, os.stat_result]]:
    def refuse(path: str, error: OSError) -> None:
        raise error

    for name in names:
        if os.path.lexists(f"{root}/{name}"):
            yield name, os.lstat(f"{root}/{name}")
        if trees.is_folder(f"{root}/{name}"):
            yield from trees.walk(root, unreadable=refuse, within=name)


def _pieces(path: str, size: int) -> Iterator[bytes]:
    with open(path, "rb", 0) as file:
        for start, length in trees.data_in(file.fileno(), size):
            for offset in range(start, start + length, PIECE_BYTES):
                piece = os.pread(file.fileno(), min(PIECE_BYTES, start + length - offset), offset)
                yield PIECE + OFFSET.pack(offset) + piece


def unpack(
    messages: Iterable[bytes],
    root: str,
    room: trees.Room,
    may_be_link: Callable[[str], object] = lambda path: True,
) -> None:
    """Into an empty folder. Raises ValueError for what none sends."""
    folders: dict[str, tuple[int, int]] = {}
    files: set[str] = set()
    file = None
    with contextlib.ExitStack() as finishing:
        for message in messages:
            room.take(len(message))
            if message[:1] == PIECE and file:
                file.seek(*OFFSET.unpack_from(message, 1))
                file.write(message[1 + OFFSET.size :])
                continue
            finishing.close()
            file = None
            kind, path, detail, size, mode, modified_ns = json.loads(message[1:])
            parent, slash, name = path.rpartition("/")
            if name in ("", ".", "..") or (slash and parent not in folders):
                raise ValueError(f"{path} has no place in the folder")
            target = f"{root}/{path}"
            if kind == "folder":
                os.mkdir(target)
                folders[path] = mode | 0o700, modified_ns
            elif kind == "file":
                file = finishing.enter_context(_new_file(target, size, mode, modified_ns))
                files.add(path)
            elif kind == "same" and detail in files:
                os.link(f"{root}/{detail}", target)
            elif kind == "link" and may_be_link(path):
                os.symlink(detail, target)
                os.utime(target, ns=(modified_ns,) * 2, follow_symlinks=False)
            else:
                raise ValueError(f"{path} cannot be a link")
    for path, facts in folders.items():
        _set_facts(f"{root}/{path}", *facts)


@contextlib.contextmanager
def _new_file(path: str, size: int, mode: int, modified_ns: int) -> Iterator[IO[bytes]]:
    with open(path, "xb") as file:
        yield file
        file.truncate(size)
    _set_facts(path, mode | 0o400, modified_ns)


def _set_facts(path: str, mode: int, modified_ns: int) -> None:
    os.chmod(path, mode & 0o777)
    os.utime(path, ns=(modified_ns,) * 2)
