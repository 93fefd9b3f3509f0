"""Keeps a job's secrets out of its outputs for everyone but its owner.

Each byte of a secret becomes a `*`, so sizes and offsets hold, and binary files keep their shape.
"""

import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from django.contrib.auth.models import User

from jobs.engines.folder import Store
from jobs.models import Job
from jobs.people.secrets import decrypt
from jobs.runner import layout, trees
from jobs.runner.masking import words_of
from jobs.runner.restoring import DiskSource, Incoming
from jobs.runner.store import Item


def remember_secrets(job: Job, earlier: Iterable[Job] = ()) -> None:
    """Store its secrets' present values for masking, with those of the `earlier` jobs it uses."""
    names = job.parsed_spec.secrets
    own = job.owner.secrets.filter(name__in=names).values_list("encrypted") if names else ()
    inherited = (
        each for other in earlier if other.owner_id == job.owner_id for each in other.masks
    )
    masks = list(dict.fromkeys([*job.masks, *(value for (value,) in own), *inherited]))
    if masks != job.masks:
        job.masks = masks
        job.save(update_fields=["masks"])


def words_hidden_from(reader: User | None, job: Job) -> list[bytes]:
    if reader and reader.pk == job.owner_id:
        return []
    return words_of(filter(None, map(decrypt, job.masks)))


class MaskedStore:
    def __init__(self, store: Store, words: list[bytes]) -> None:
        self._store, self._words = store, words

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        # A secret may begin before the part that is asked for, or end after it.
        overlap = len(self._words[0]) - 1
        before = min(offset, overlap)
        wider = None if length is None else before + length + overlap
        position, end = offset - before, float("inf") if length is None else offset + length
        for chunk in self._masked(self._store.read(path, position, wider), overlap):
            if part := chunk[
                max(offset - position, 0) : int(min(max(end - position, 0), len(chunk)))
            ]:
                yield part
            position += len(chunk)

    def _masked(self, chunks: Iterator[bytes], overlap: int) -> Iterator[bytes]:
        held, held_masked = b"", bytearray()
        for chunk in chunks:
            data, masked = held + chunk, held_masked + chunk
            _mask(data, masked, self._words)
            cut = max(len(data) - overlap, 0)
            held, held_masked = data[cut:], masked[cut:]
            yield bytes(masked[:cut])
        yield bytes(held_masked)

    def file(self, path: str) -> Item:
        return self._store.file(path)

    def children(self, path: str) -> list[Item]:
        return self._store.children(path)

    def disk_use(self, paths: list[str]) -> int:
        return self._store.disk_use(paths)

    def delete(self, path: str) -> None:
        self._store.delete(path)


def masked_copy(source: Path, target: Path, words: list[bytes], margin_mib: int) -> None:
    """Copy an attempt's outputs with secrets masked, for someone else's job to resume from."""
    room = trees.Room(str(target.parent), margin_mib)
    for name in (layout.OUTPUTS, *layout.work_folders(str(source))):
        earlier = DiskSource(str(source / name))
        staging = target.with_name(name.replace("/", "-"))
        Incoming(str(target / name), str(staging), room).copy(earlier)
    for path, info in trees.walk(str(target)):
        if stat.S_ISREG(info.st_mode) and info.st_size:
            os.chmod(target / path, 0o600)
            with (target / path).open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
                _mask(content, content, words)
            trees.copy_facts(info, str(target / path))


def _mask(data: bytes | mmap.mmap, into: bytearray | mmap.mmap, words: list[bytes]) -> None:
    for word in words:
        start = 0
        while (start := data.find(word, start)) >= 0:
            into[start : start + len(word)] = b"*" * len(word)
            start += 1
