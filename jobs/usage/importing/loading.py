"""Validates a whole history file, then loads it in batches that are safe to repeat."""

from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from pathlib import Path

from django.db.models import Exists, OuterRef
from pydantic import BaseModel

from jobs.models import Allocation, HistoryImport
from jobs.usage.importing.corrections import Correction, corrections
from jobs.usage.importing.exported import LeftOut
from jobs.usage.importing.reading import jobs_in
from jobs.usage.importing.table import Unreadable, table_in
from jobs.usage.importing.times import DateOrder
from jobs.usage.ledger import charging, imported
from jobs.usage.ledger.charging import batches
from jobs.usage.ledger.directory import Directory
from jobs.usage.ledger.imported import HistoryRow

PROBLEMS_SHOWN = 20
MOST_PROBLEMS = 1000  # Then the cause is the file's, not a row's, and reading on tells nothing.
SAMPLE_ROWS = 5
NAMES_SHOWN = 50


class Preview(BaseModel):
    problems: list[str] = []  # The first few.
    problem_count: int = 0
    jobs: int = 0
    known: int = 0  # Imported before.
    charged: int = 0  # Read from their cluster, or started here.
    left_out: dict[str, int] = {}  # Jobs of a scheduler's own file, by the reason.
    repeats: int = 0
    doubtful_times: int = 0
    hours_by_state: dict[str, float] = {}
    first: datetime | None = None
    last: datetime | None = None
    sample: list[HistoryRow] = []
    corrections: list[str] = []  # The first few.
    correction_count: int = 0
    # Names that stand for nobody here, as sentences.
    unmatched: list[str] = []

    @property
    def gpu_hours(self) -> float:
        return sum(self.hours_by_state.values())

    @property
    def new(self) -> int:
        return self.jobs - self.known - self.charged

    @property
    def more_problems(self) -> str:
        more = self.problem_count - len(self.problems)
        at_least = "at least " * (self.problem_count >= MOST_PROBLEMS)
        return f"And {at_least}{more:,} more." if more else ""

    @property
    def notes(self) -> list[str]:
        counts = {
            "Imported before, and left as they are": self.known,
            "Charged already, from their cluster or as jobs that were started here": self.charged,
            "Alike to an earlier row in job, user, GPUs and minutes, and counted too": self.repeats,
            "Perhaps an hour off, as clocks changed in that hour": self.doubtful_times,
        }
        rows = [f"{what}: {n:,} row{'s' * (n > 1)}." for what, n in counts.items() if n]
        left_out = self.left_out.items()
        return [f"{why}, and left out: {n:,} job{'s' * (n > 1)}." for why, n in left_out] + rows

    @property
    def doubt(self) -> str:
        rows = f"{self.correction_count:,} row{'s' * (self.correction_count > 1)}"
        return f"Like a job that was imported before, but for one value: {rows}."

    def add(self, batch: list[HistoryRow], directory: Directory) -> None:
        self.jobs += len(batch)
        known, charged = imported.in_ledger_already({job.key: job for job in batch}, directory)
        self.known, self.charged = self.known + len(known), self.charged + len(charged)
        self.repeats += sum(job.repeat > 0 for job in batch)
        self.doubtful_times += sum(_is_doubtful(j.start) or _is_doubtful(j.end) for j in batch)
        self.first = min(filter(None, [self.first, *(job.start for job in batch)]))
        self.last = max(filter(None, [self.last, *(job.end for job in batch)]))
        self.sample += [job._replace(run=None) for job in batch[: SAMPLE_ROWS - len(self.sample)]]
        for job in batch:
            hours = job.gpus * (job.end.timestamp() - job.start.timestamp()) / 3600
            self.hours_by_state[job.state] = self.hours_by_state.get(job.state, 0) + hours

    def refuse(self, problem: str) -> None:
        self.problem_count += 1
        self.problems += [problem] * (len(self.problems) < PROBLEMS_SHOWN)


def check(path: Path, order: DateOrder | None = None) -> Preview:
    preview, users, teams = Preview(), Counter[str](), Counter[str]()
    directory = Directory()

    def valid_jobs() -> Iterator[HistoryRow]:
        for line, job in jobs_in(path, order):
            if isinstance(job, HistoryRow):
                yield job
            elif isinstance(job, LeftOut):
                preview.left_out[job.value] = preview.left_out.get(job.value, 0) + 1
            elif preview.problem_count < MOST_PROBLEMS:
                preview.refuse(f"Line {line}: {job}")
            else:
                return

    try:
        for batch in batches(valid_jobs()):
            preview.add(batch, directory)
            users.update(job.user for job in batch)
            teams.update(job.team for job in batch if job.team)
        if preview.new and not preview.problems:
            find_corrections(path, order, preview)
    except Unreadable as problem:
        preview.refuse(str(problem))
    if not (preview.jobs or preview.problems):
        none = " ".join(["None of its jobs has held a GPU and ended.", *preview.notes])
        preview.refuse(none if preview.left_out else "The file has a header but no rows.")
    preview.unmatched = list(_unmatched(users, teams, directory))
    return preview


def _unmatched(users: Counter[str], teams: Counter[str], directory: Directory) -> Iterator[str]:
    """Sentences that list unknown users and teams, those with the most rows first."""
    for what, rows, look_up in (
        ("Users that match no account", users, directory.user),
        ("Teams that do not exist here", teams, directory.team),
    ):
        if names := [name for name, _ in rows.most_common() if not look_up(name)[0]]:
            more = f" and {len(names) - NAMES_SHOWN:,} more" if names[NAMES_SHOWN:] else ""
            yield f"{what}: {', '.join(names[:NAMES_SHOWN])}{more}."


def find_corrections(path: Path, order: DateOrder | None, preview: Preview) -> None:
    preview.corrections, preview.correction_count = [], 0
    for correction in _corrections(path, order, preview):
        preview.correction_count += 1
        preview.corrections += [str(correction)] * (len(preview.corrections) < SAMPLE_ROWS)


def _corrections(path: Path, order: DateOrder | None, preview: Preview) -> Iterator[Correction]:
    assert preview.first and preview.last
    if table_in(path).export:  # Its rows have ids, and nobody has typed them.
        return iter(())
    return corrections(_checked(path, order), preview.first, preview.last)


def load(path: Path, record: HistoryImport, progress: Callable[[int], object]) -> int:
    """Import a file that has passed `check`. Return how many jobs were new."""
    # First, because a row that is in the ledger no longer looks like a correction.
    if record.corrections == HistoryImport.Corrections.REPLACE:
        preview = Preview.model_validate(record.preview)
        for outdated in batches(_corrections(path, record.order, preview)):
            imported.remove_history(Allocation.objects.filter(key__in=[c.key for c in outdated]))
    new, directory = 0, Directory()
    for batch in batches(_checked(path, record.order)):
        new += imported.add_history(batch, directory, record.pk)
        progress(len(batch))
    return new


def unload(path: Path, order: DateOrder | None, progress: Callable[[int], object]) -> int:
    """Take the file's jobs out of the ledger again. Return how many were in it."""
    removed = 0
    for batch in batches(_checked(path, order)):
        removed += imported.remove_history(
            Allocation.objects.filter(key__in=[j.key for j in batch])
        )
        progress(len(batch))
    emptied = HistoryImport.objects.filter(step=HistoryImport.Step.DONE, marks_lines=True)
    emptied.exclude(Exists(Allocation.objects.filter(history_import=OuterRef("pk")))).update(
        step=HistoryImport.Step.REMOVED
    )
    return removed


def remove(record: HistoryImport, progress: Callable[[int], object]) -> None:
    """Remove the jobs that this import added, but not those that an earlier one had."""
    if record.marks_lines:
        while ids := list(record.lines.values_list("pk", flat=True)[: charging.BATCH]):
            progress(imported.remove_history(Allocation.objects.filter(pk__in=ids)))
    elif record.upload:
        for batch in batches(_checked(record.upload.path, record.order)):
            lines = Allocation.objects.filter(key__in=[job.key for job in batch])
            progress(imported.remove_history(lines.filter(history_import=None)))


def _checked(path: Path, order: DateOrder | None) -> Iterator[HistoryRow]:
    for line, job in jobs_in(path, order):
        if isinstance(job, str):
            raise Unreadable(f"The file has changed since it was checked. Line {line}: {job}")
        if isinstance(job, HistoryRow):
            yield job


def _is_doubtful(moment: datetime) -> bool:
    """Whether this local time happened twice, or not at all, as clocks changed."""
    return moment.utcoffset() != moment.replace(fold=1 - moment.fold).utcoffset()
