"""Checks a whole file, and only then loads it, in batches that are each safe to repeat."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from itertools import islice
from pathlib import Path

from django.db import connection, transaction
from pydantic import BaseModel

from jobs.models import Allocation, Source
from jobs.usage import ledger, rollups
from jobs.usage.importing.reading import jobs_in
from jobs.usage.importing.table import Unreadable
from jobs.usage.importing.times import DateOrder
from jobs.usage.ledger import HistoryRow

# SQLite has one writer at a time, and a job's launch must not wait long for its turn.
BATCH = 500 if connection.vendor == "sqlite" else 2000
PROBLEMS_SHOWN = 20
MOST_PROBLEMS = 1000  # Then the cause is the file's, not a row's, and reading on tells nothing.
SAMPLE_ROWS = 5


class Preview(BaseModel):
    problems: list[str] = []  # The first few.
    problem_count: int = 0
    jobs: int = 0
    known: int = 0  # Imported before.
    repeats: int = 0
    doubtful_times: int = 0
    hours_by_state: dict[str, float] = {}
    first: datetime | None = None
    last: datetime | None = None
    sample: list[HistoryRow] = []

    @property
    def gpu_hours(self) -> float:
        return sum(self.hours_by_state.values())

    @property
    def new(self) -> int:
        return self.jobs - self.known

    @property
    def more_problems(self) -> str:
        more = self.problem_count - len(self.problems)
        at_least = "at least " * (self.problem_count >= MOST_PROBLEMS)
        return f"And {at_least}{more:,} more." if more else ""

    @property
    def notes(self) -> list[str]:
        counts = {
            "Imported before, and left as they are": self.known,
            "Alike to an earlier row in job, user, GPUs and minutes, and counted too": self.repeats,
            "Perhaps an hour off, as clocks changed in that hour": self.doubtful_times,
        }
        return [f"{what}: {n:,} row{'s' * (n > 1)}." for what, n in counts.items() if n]

    def add(self, batch: list[HistoryRow]) -> None:
        self.jobs += len(batch)
        self.known += len(ledger.already_imported([job.key for job in batch]))
        self.repeats += sum(job.repeat > 0 for job in batch)
        self.doubtful_times += sum(_is_doubtful(j.start) or _is_doubtful(j.end) for j in batch)
        self.first = min(filter(None, [self.first, *(job.start for job in batch)]))
        self.last = max(filter(None, [self.last, *(job.end for job in batch)]))
        self.sample += batch[: SAMPLE_ROWS - len(self.sample)]
        for job in batch:
            hours = job.gpus * (job.end.timestamp() - job.start.timestamp()) / 3600
            self.hours_by_state[job.state] = self.hours_by_state.get(job.state, 0) + hours

    def refuse(self, problem: str) -> None:
        self.problem_count += 1
        self.problems += [problem] * (len(self.problems) < PROBLEMS_SHOWN)


def check(path: Path, order: DateOrder | None = None) -> Preview:
    preview = Preview()

    def sound_jobs() -> Iterator[HistoryRow]:
        for line, job in jobs_in(path, order):
            if not isinstance(job, str):
                yield job
            elif preview.problem_count < MOST_PROBLEMS:
                preview.refuse(f"Line {line}: {job}")
            else:
                return

    try:
        for batch in _batches(sound_jobs()):
            preview.add(batch)
    except Unreadable as problem:
        preview.refuse(str(problem))
    if not (preview.jobs or preview.problems):
        preview.refuse("The file has a header but no rows.")
    return preview


def load(path: Path, order: DateOrder | None, progress: Callable[[int], object]) -> int:
    """For a file that has passed `check`. Return how many jobs were new."""
    new = 0
    for batch in _batches(_checked(path, order)):
        new += ledger.add_history(batch)
        progress(len(batch))
    return new


def unload(path: Path, order: DateOrder | None, progress: Callable[[int], object]) -> int:
    """Take the file's jobs out of the ledger again. Return how many were in it."""
    removed = 0
    for batch in _batches(_checked(path, order)):
        lines = Allocation.objects.filter(source=Source.IMPORTED, key__in=[j.key for j in batch])
        with transaction.atomic():
            rollups.take_back(lines)
            removed += lines.delete()[0]
        progress(len(batch))
    return removed


def _checked(path: Path, order: DateOrder | None) -> Iterator[HistoryRow]:
    for line, job in jobs_in(path, order):
        if isinstance(job, str):
            raise Unreadable(f"The file has changed since it was checked. Line {line}: {job}")
        yield job


def _batches(jobs: Iterable[HistoryRow]) -> Iterator[list[HistoryRow]]:
    remaining = iter(jobs)
    while batch := list(islice(remaining, BATCH)):
        yield batch


def _is_doubtful(moment: datetime) -> bool:
    return moment.utcoffset() != moment.replace(fold=1 - moment.fold).utcoffset()
