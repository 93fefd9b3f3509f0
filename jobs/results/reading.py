"""A job's logs and outputs, for pages and the API."""

import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from django.contrib.auth.models import User
from django.utils import timezone

from devices.errors import NotFound
from jobs.clusters.backends import engine_for, traits_of
from jobs.engines.folder import AttemptFolder
from jobs.engines.outputs import Outputs
from jobs.models import Job
from jobs.results.masking import MaskedStore, words_hidden_from
from jobs.runner.store import Item

MAX_MATCHES = 200
SEARCH_BYTES = 256 << 20
CONTEXT_BYTES = 300
JUST_ENDED = timedelta(seconds=30)
LARGE_FOLDER, MOST_LISTINGS = 250, 64
LISTING_LIFE = 40  # Times what it took to make.

_listings: dict[tuple[object, ...], list[Item]] = {}


@dataclass(frozen=True)
class Log:
    folder: AttemptFolder
    task: int

    def size(self) -> int:
        return self.folder.log_size(self.task)

    def read(self, offset: int, length: int) -> Iterator[bytes]:
        return self.folder.read_log(self.task, offset, length)


@dataclass(frozen=True)
class Match:
    offset: int
    text: str


def log_of(job: Job, task: int, attempt_number: int | None = None) -> Log:
    if job.log_removed:
        raise NotFound(job.log_removed)
    attempts = list(job.attempts.all())
    attempt = next((a for a in reversed(attempts) if attempt_number in (None, a.number)), None)
    if not attempt or not 0 <= task < len(job.parsed_spec.tasks()):
        raise NotFound("The job has no such attempt or task.")
    return Log(engine_for(job).folder(attempt.folder), task)


def outputs_of(job: Job, reader: User | None = None) -> Outputs:
    """A job's outputs, with its secrets masked unless the reader is its owner."""
    if job.outputs_removed:
        raise NotFound(job.outputs_removed)
    attempts = job.all_attempts()[::-1][:2]
    # Outputs move on to each new attempt while that is being prepared.
    holders = attempts[:1] if attempts[0].prepared_at else attempts[::-1]
    engine, spec = engine_for(job), job.parsed_spec
    resumed_at = job.started_at.timestamp() if spec.resume and job.started_at else 0
    stores = [engine.folder(attempt.folder).store for attempt in holders]
    if words := words_hidden_from(reader, job):
        stores = [MaskedStore(store, words) for store in stores]
    return Outputs(stores, len(spec.tasks()), resumed_at)


def paged_listing(job: Job, outputs: Outputs) -> Callable[[str], list[Item]]:
    """A function that lists folders, and caches large ones so that paging reads them once."""

    def listing(folder: str) -> list[Item]:
        key = (job.key, job.state, job.stored_bytes, folder)
        if (items := _listings.get(key)) is None:
            began, items = time.monotonic(), outputs.listing(folder)
            if len(items) > LARGE_FOLDER and len(_listings) < MOST_LISTINGS:
                _listings[key] = items
                seconds = LISTING_LIFE * (time.monotonic() - began)
                expiry = threading.Timer(seconds, _listings.pop, (key, None))
                expiry.daemon = True
                expiry.start()
        return items

    return listing


def answers_promptly(job: Job) -> bool:
    """Whether a request can read the job's folder without waiting on a silent cluster."""
    traits = traits_of(job.cluster)
    has_just_ended = job.ended_at is not None and timezone.now() - job.ended_at < JUST_ENDED
    return traits.on_this_machine or (has_just_ended and not traits.built_in)


def search_log(log: Log, text: str, offset: int) -> tuple[list[Match], int | None]:
    """Lines that hold `text`, in any ASCII case, and where to go on from if the log has more."""
    needle = text.encode().lower()
    size = log.size()
    end = min(size, offset + SEARCH_BYTES)
    matches: list[Match] = []
    window, position = b"", 0  # `window` starts at `offset`; before `position` all is searched.
    reach = min(size, end + len(needle) + CONTEXT_BYTES)
    for chunk in log.read(offset, reach - offset):
        window += chunk
        lowered = window.lower()
        # Leave a match near the window's edge to the next round, when more of its line is here.
        is_last = offset + len(window) >= reach
        limit = len(window) if is_last else max(len(window) - CONTEXT_BYTES - len(needle), 0)
        limit = min(limit, end - offset)
        while 0 <= (found := lowered.find(needle, position)) < limit:
            before = re.split(rb"[\r\n]", window[max(found - CONTEXT_BYTES, 0) : found])[-1]
            after = re.split(rb"[\r\n]", window[found : found + len(needle) + CONTEXT_BYTES])[0]
            line = (before + after).decode(errors="replace")
            matches.append(Match(offset + found - len(before), line))
            position = found + max(len(after), 1)
            if len(matches) == MAX_MATCHES:
                return matches, offset + position
        position = max(position, limit)
        dropped = max(min(position, len(window)) - CONTEXT_BYTES, 0)
        window, offset, position = window[dropped:], offset + dropped, position - dropped
    return matches, end if end < size else None
