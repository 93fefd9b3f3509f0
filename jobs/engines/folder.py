"""Reads an attempt's folder, wherever it is kept."""

from collections.abc import Iterator
from typing import Any, Protocol

from devices.errors import NotFound
from jobs.engines.untrusted import load_untrusted
from jobs.runner import layout
from jobs.runner.store import Item

MAX_DOCUMENT_BYTES = 1 << 20


class Store(Protocol):
    """Paths are relative to the attempt's folder. What is missing raises `NotFound`."""

    def file(self, path: str) -> Item:
        """A folder is not found."""

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]: ...

    def children(self, path: str) -> list[Item]:
        """Each item's path is its bare name."""

    def disk_use(self, paths: list[str]) -> int:
        """The bytes that deleting them would free. They need not exist."""

    def delete(self, path: str) -> None:
        """A file, a link or a folder, of an attempt that has ended. It need not exist."""


def document_in(content: bytes | str) -> dict[str, Any] | None:
    try:
        document = load_untrusted(content)
    except (RecursionError, ValueError):
        return None
    return document if isinstance(document, dict) else None


class AttemptFolder:
    def __init__(self, store: Store) -> None:
        self.store = store

    def document(self, path: str) -> dict[str, Any] | None:
        try:
            return document_in(b"".join(self.store.read(path, 0, MAX_DOCUMENT_BYTES)))
        except NotFound:
            return None

    def started(self, task: int) -> dict[str, Any] | None:
        return self.document(layout.task_file(task, layout.STARTED))

    def result(self, task: int) -> dict[str, Any] | None:
        return self.document(layout.task_file(task, layout.RESULT))

    def log_size(self, task: int) -> int:
        try:
            return self.store.file(layout.task_file(task, layout.LOG)).size
        except NotFound:
            return 0

    def read_log(self, task: int, offset: int, length: int) -> Iterator[bytes]:
        if length <= 0:
            return iter(())
        return self.store.read(layout.task_file(task, layout.LOG), offset, length)
