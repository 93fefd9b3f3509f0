"""An attempt's folder on disk. A task writes in `outputs`, so nothing there is taken on trust."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from devices.errors import NotFound
from jobs.engines.folder import Item
from jobs.runner import layout

CHUNK_BYTES = 256 * 1024
CONFINED_OUTPUTS = Path(layout.CONFINED_ROOT, layout.OUTPUTS)


class DiskStore:
    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def file(self, path: str) -> Item:
        with self._open(path, stat.S_IFREG) as file:
            info = os.fstat(file)
        return Item(path, info.st_size, modified_at=info.st_mtime)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        with self._open(path, stat.S_IFREG) as file:
            end = os.fstat(file).st_size if length is None else offset + length
            while offset < end and (data := os.pread(file, min(CHUNK_BYTES, end - offset), offset)):
                offset += len(data)
                yield data

    def children(self, path: str) -> list[Item]:
        items = []
        with self._open(path, stat.S_IFDIR) as folder, os.scandir(folder) as entries:
            for entry in entries:
                with suppress(NotFound, FileNotFoundError):
                    if entry.is_symlink():
                        with self._open(f"{path}/{entry.name}", stat.S_IFREG) as file:
                            info = os.fstat(file)
                    elif entry.is_dir() or entry.is_file():
                        info = entry.stat(follow_symlinks=False)
                    else:
                        continue
                    is_folder = stat.S_ISDIR(info.st_mode)
                    items.append(Item(entry.name, info.st_size, is_folder, info.st_mtime))
        return items

    def _resolve(self, path: str) -> tuple[str, ...]:
        """Links such as `last.ckpt` work, as long as they end within the output folder."""
        if not path.startswith(f"{layout.OUTPUTS}/"):
            return tuple(path.split("/"))
        real = Path(os.path.realpath(self._root / path))
        for outputs in (self._root / layout.OUTPUTS, CONFINED_OUTPUTS):
            if real.is_relative_to(outputs):
                return (layout.OUTPUTS, *real.relative_to(outputs).parts)
        raise NotFound(f"{path} is a link that leaves the output folder.")

    @contextmanager
    def _open(self, path: str, kind: int) -> Iterator[int]:
        # One part at a time, following nothing: a running task could swap a folder for a link
        # after the check above. O_NONBLOCK keeps a named pipe from hanging the request.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        descriptor = None
        try:
            for part in (str(self._root), *self._resolve(path)):
                parent, descriptor = descriptor, os.open(part, flags, dir_fd=descriptor)
                if parent is not None:
                    os.close(parent)
            assert descriptor is not None
            if stat.S_IFMT(os.fstat(descriptor).st_mode) != kind:
                raise NotFound(f"There is no {path}.")
        except (OSError, NotFound, RecursionError):
            if descriptor is not None:
                os.close(descriptor)
            raise NotFound(f"There is no {path}.") from None
        try:
            yield descriptor
        finally:
            os.close(descriptor)
