"""Copies what a source has found into a file, within the limits, and hashes it on the way."""

import hashlib
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO

from jobs.localization.archives import LocalizationError
from jobs.localization.sources.base import Found, Rules

REPORT_SECONDS = 1


def download(found: Found, target: Path, rules: Rules, report: Callable[[int], None]) -> str:
    """Return the SHA-256. `report` gets the bytes so far, and may raise to give up."""
    if found.size and found.size > rules.max_bytes:
        raise _too_large(found, rules)
    try:
        with target.open("xb") as file:
            sink = _Sink(found, file, rules, report)
            found.copy_to(sink)
    except OSError as error:
        problem = f"{found.name} could not be copied: {error.strerror or error}."
        raise LocalizationError(problem) from None
    return sink.hash.hexdigest()


def _too_large(found: Found, rules: Rules) -> LocalizationError:
    return LocalizationError(
        f"{found.name} is larger than the limit of {rules.max_bytes >> 20:,} MiB. Use it in place, "
        "from a server folder or from HDFS, or ask an admin to raise GPUYARD_MAX_ENTRY."
    )


class _Sink:
    def __init__(
        self, found: Found, file: IO[bytes], rules: Rules, report: Callable[[int], None]
    ) -> None:
        self.hash = hashlib.sha256()
        self._found, self._file, self._rules, self._report = found, file, rules, report
        self._size, self._report_at = 0, time.monotonic() + REPORT_SECONDS

    def write(self, data: bytes, /) -> int:
        self._size += len(data)
        if self._size > self._rules.max_bytes:
            raise _too_large(self._found, self._rules)
        if (now := time.monotonic()) > self._rules.deadline:
            raise LocalizationError(
                f"{self._found.name} took too long to copy. "
                "Ask an admin to raise GPUYARD_MAX_FETCH_TIME."
            )
        if now >= self._report_at:
            self._report_at = now + REPORT_SECONDS
            self._report(self._size)
        self.hash.update(data)
        return self._file.write(data)
