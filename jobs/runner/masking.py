"""Keeps secrets out of a task's log, however its output is cut into pieces."""

from __future__ import annotations

from typing import Iterable

MASK = b"***"
SHORTEST = 6  # Anything shorter turns up in logs by chance.


def words_of(secrets: Iterable[str]) -> list[bytes]:
    """Longest first. Each line is masked by itself, since programs change line endings."""
    lines = {line.strip() for secret in secrets for line in secret.split("\n")}
    return sorted((line.encode() for line in lines if len(line) >= SHORTEST), key=len, reverse=True)


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._words = words_of(secrets)
        self._held = b""

    def feed(self, data: bytes) -> bytes:
        """What may be written now. An end that could be the start of a secret is held back."""
        data = self._held + data
        cut = min((_unfinished(data, word) for word in self._words), default=len(data))
        # A whole secret may overlap the start of another, and must not be cut in two.
        while (start := self._start_of_one_across(data, cut)) < cut:
            cut = start
        self._held = data[cut:]
        return self._mask(data[:cut])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._mask(held)

    def _mask(self, data: bytes) -> bytes:
        for word in self._words:
            data = data.replace(word, MASK)
        return data

    def _start_of_one_across(self, data: bytes, cut: int) -> int:
        starts = (data.find(w, max(0, cut - len(w) + 1), cut + len(w) - 1) for w in self._words)
        return min((start for start in starts if start >= 0), default=cut)


def _unfinished(data: bytes, word: bytes) -> int:
    """Where the longest end of `data` begins that `word` starts with and goes on from."""
    start = max(0, len(data) - len(word) + 1)
    while (start := data.find(word[:1], start)) >= 0:
        if word.startswith(data[start:]):
            return start
        start += 1
    return len(data)
