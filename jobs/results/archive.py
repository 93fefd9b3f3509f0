"""A job's outputs as a zip file that is made while it is sent."""

import io
import re
import stat
import time
import zipfile
from collections.abc import Iterator
from itertools import chain, count
from typing import Any

from devices.errors import NotFound
from jobs.engines.outputs import Outputs
from jobs.runner.store import Item

# Larger files are mostly weights, which do not shrink and would only be slowed down.
COMPRESSED_BYTES = 8 << 20
# Windows refuses these, reads a backslash as a separator, and drops a dot or space at the end.
UNPORTABLE = re.compile(r'[\x00-\x1f\\:*?"<>|]|[. ](?=/|\Z)')
EARLIEST, LATEST = 315705600, 4102444800  # A zip file's dates run from 1980 to just past 2100.


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self._written: list[bytes] = []

    def write(self, data: Any) -> int:
        self._written.append(bytes(data))
        return len(data)

    def drain(self) -> Iterator[bytes]:
        data, self._written = b"".join(self._written), []
        if data:
            yield data


def zip_outputs(folder: Outputs, within: str = "") -> Iterator[bytes]:
    pipe, taken = _Pipe(), set[str]()
    with zipfile.ZipFile(pipe, "w") as archive:
        for item in folder.outputs(within=within):
            try:
                size, chunks = folder.open_output(item.path)
                first = next(chunks, b"")
            except NotFound:  # A running job has removed it since.
                continue
            with archive.open(_entry(item, size, taken), "w") as entry:
                for chunk in chain([first], chunks):
                    entry.write(chunk)
                    yield from pipe.drain()
    yield from pipe.drain()


def _entry(item: Item, size: int, taken: set[str]) -> zipfile.ZipInfo:
    portable = UNPORTABLE.sub("_", item.printable)
    names = chain([portable], (f"{portable}~{n}" for n in count(2)))
    taken.add(name := next(name for name in names if name not in taken))
    entry = zipfile.ZipInfo(name, time.localtime(min(max(item.modified_at, EARLIEST), LATEST))[:6])
    mode = 0o755 if item.is_program else 0o644
    entry.file_size, entry.external_attr = size, (stat.S_IFREG | mode) << 16
    # Never stored: readers that go through a zip in order cannot find a stored entry's end.
    entry.compress_type = zipfile.ZIP_DEFLATED
    entry._compresslevel = int(size <= COMPRESSED_BYTES)  # type: ignore[attr-defined]
    return entry
