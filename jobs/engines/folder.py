"""Reads an attempt's folder, wherever it is kept."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

from devices.errors import NotFound
from jobs.engines.untrusted import load_untrusted
from jobs.runner import layout

PRINTED_BYTE = re.compile(r"\\x([89a-f][0-9a-f])")
MAX_DOCUMENT_BYTES = 1 << 20


@dataclass(frozen=True)
class Item:
    path: str
    size: int
    is_folder: bool = False
    modified_at: float = 0

    @property
    def printable(self) -> str:
        """The path, with each byte that is not UTF-8 written as \\xff is."""
        return self.path.encode(errors="surrogateescape").decode(errors="backslashreplace")


class Store(Protocol):
    """Paths are relative to the attempt's folder. What is missing raises `NotFound`."""

    def file(self, path: str) -> Item:
        """A folder is not found."""

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]: ...

    def children(self, path: str) -> list[Item]:
        """Each item's path is its bare name."""


class AttemptFolder:
    def __init__(self, store: Store) -> None:
        self._store = store

    def document(self, path: str) -> dict[str, Any] | None:
        try:
            document = load_untrusted(b"".join(self._store.read(path, 0, MAX_DOCUMENT_BYTES)))
        except (NotFound, RecursionError, ValueError):
            return None
        return document if isinstance(document, dict) else None

    def started(self, task: int) -> dict[str, Any] | None:
        return self.document(layout.task_file(task, layout.STARTED))

    def result(self, task: int) -> dict[str, Any] | None:
        return self.document(layout.task_file(task, layout.RESULT))

    def log_size(self, task: int) -> int:
        try:
            return self._store.file(layout.task_file(task, layout.LOG)).size
        except NotFound:
            return 0

    def read_log(self, task: int, offset: int, length: int) -> Iterator[bytes]:
        if length <= 0:
            return iter(())
        return self._store.read(layout.task_file(task, layout.LOG), offset, length)

    def has_outputs(self) -> bool:
        return bool(self._children(layout.OUTPUTS))

    def listing(self, folder: str) -> list[Item]:
        """What is directly in a folder of the outputs, by name, with paths from their top."""
        children = self._children(f"{layout.OUTPUTS}/{folder}".removesuffix("/"))
        return [
            replace(child, path=f"{folder}/{child.path}".removeprefix("/"))
            for child in sorted(children, key=lambda child: child.path)
            if child.path  # HDFS lists a file as a nameless child of itself.
        ]

    def find_folder(self, printable: str) -> str:
        """The path of a folder that a request names."""
        if printable:
            _check_path(printable)
        path = _unprinted(printable)
        return printable if path == printable or self.listing(printable) else path

    def outputs(self, after: str = "", within: str = "") -> Iterator[Item]:
        """Files in order of their path's parts, from just past `after`."""
        cursor = after.split("/") if after else []
        pending = [Item(within, 0, is_folder=True)]
        while pending:
            item = pending.pop()
            parts = item.path.split("/") if item.path else []
            if not item.is_folder:
                if parts > cursor:
                    yield item
            elif parts >= cursor[: len(parts)]:
                pending += reversed(self.listing(item.path))

    def find_output(self, path: str) -> Item:
        """The file that a request names."""
        _check_path(path)
        try:
            return replace(self._store.file(f"{layout.OUTPUTS}/{path}"), path=path)
        except NotFound:
            path = _unprinted(path)
            return replace(self._store.file(f"{layout.OUTPUTS}/{path}"), path=path)

    def open_output(self, path: str) -> tuple[int, Iterator[bytes]]:
        item = self.find_output(path)
        return item.size, self._store.read(f"{layout.OUTPUTS}/{item.path}", 0, item.size)

    def read_output(self, path: str, offset: int, length: int) -> bytes:
        _check_path(path)
        if length <= 0:
            return b""
        return b"".join(self._store.read(f"{layout.OUTPUTS}/{path}", offset, length))

    def copy_outputs(self, destination: Path, leave_out: Callable[[str], object]) -> None:
        """With their times, since scripts resume from the newest file."""
        for item in (item for item in self.outputs() if not leave_out(item.path)):
            _, chunks = self.open_output(item.path)
            (target := destination / item.path).parent.mkdir(parents=True, exist_ok=True)
            with target.open("wb") as file:
                file.writelines(chunks)
            os.utime(target, (item.modified_at, item.modified_at))

    def _children(self, path: str) -> list[Item]:
        try:
            return self._store.children(path)
        except NotFound:
            return []


def _check_path(path: str) -> None:
    if "\0" in path or {"", ".", ".."} & set(path.split("/")):
        raise NotFound(f"There is no output named {path}.")


def _unprinted(path: str) -> str:
    return PRINTED_BYTE.sub(lambda byte: chr(0xDC00 + int(byte[1], 16)), path)
