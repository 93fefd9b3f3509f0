"""Opens, closes and amends lines of the ledger, and adds imported history."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connection, transaction
from django.db.models import F, Value
from django.db.models.functions import Greatest

from devices.bulk import as_stored, insert
from devices.models import Device
from jobs.clusters.backends import backend_for
from jobs.models import Allocation, Job, LedgerState, Source, State, Task
from jobs.models.ledger import UNKNOWN_MAGNITUDE, AllocationQuerySet
from jobs.spec import GPU
from jobs.usage.ledger import rollups
from jobs.usage.ledger.database import present
from jobs.usage.ledger.directory import Directory
from jobs.usage.ledger.lines import LedgerLine, Names

UNKNOWN_OUTCOME = "unknown"
# SQLite has one writer at a time, and a job's launch must not wait long for its turn.
BATCH = 500 if connection.vendor == "sqlite" else 2000


def new_allocation(job: Job, task: Task, resource: str, at: datetime) -> Allocation:
    """An unsaved line for a task, with no device yet."""
    cluster = job.cluster
    return Allocation(
        job=job,
        task=task,
        key=f"job-{job.pk}",
        job_name=job.name,
        user=job.owner,
        user_name=job.owner.username,
        team=job.team,
        team_name=job.team.name if job.team else "",
        cluster_name=cluster.name,
        queue=job.spec.get("queue") or backend_for(cluster).default_queue,
        resource=resource,
        started_at=at,
    )


def on_device(allocation: Allocation, device: Device) -> Allocation:
    allocation.device = device
    allocation.model = device.charged_model
    allocation.count = device.share
    allocation.simulated = device.simulated
    return allocation


def close(allocations: AllocationQuerySet, at: datetime, *, estimated: bool = False) -> None:
    # A clock that was set back must not make a span negative.
    allocations.open().update(ended_at=Greatest(F("started_at"), Value(at)), estimated=estimated)


@transaction.atomic
def amend(allocations: AllocationQuerySet, **fields: Any) -> int:
    """Update lines that may be rolled up already, keeping the rollups right."""
    rollups.take_back(allocations)
    return allocations.update(**fields)


RUN_COLUMNS = ("application", "run_id", "run_label", "wait_began", "wait_ended", "asked_model")
_COLUMNS = (
    *Names._fields,
    *RUN_COLUMNS,
    *("key", "job_name", "count", "started_at", "ended_at", "activity", "edition", "held_seconds"),
    *("busy_seconds", "idle_seconds", "magnitude", "resource", "grant", "history_import_id"),
)


class NewLine(NamedTuple):
    """One of many for work that was not started here."""

    line: LedgerLine
    key: str
    job_name: str
    run: tuple[Any, ...] = ("", None, None, None, None, None)  # The values of `RUN_COLUMNS`.
    times: float = 1  # How many times its size the lines of its key have together.


def add_lines(ledger: LedgerState, lines: Iterable[NewLine], import_id: int | None = None) -> None:
    """With the ledger locked. Those that cannot change any more go straight into the rollups."""
    sums, rows = rollups.Sums(ledger), []
    for line, key, name, run, times in lines:
        assert line.ended_at
        if line.activity or line.names.outcome == State.RUNNING:
            totals = (json.dumps(line.activity), 0, 0.0, 0.0, 0.0, UNKNOWN_MAGNITUDE)
        else:
            seconds = sums.add(line)
            totals = ("[]", ledger.edition, *seconds, rollups.magnitude_of(seconds[0] * times))
        span = (as_stored(line.started_at), as_stored(line.ended_at))
        rows.append(
            (*line.names, *run, key, name[:200], line.gpus, *span, *totals, GPU, "", import_id)
        )
    insert(Allocation, _COLUMNS, rows)
    sums.write()


@transaction.atomic
def remove_lines(lines: AllocationQuerySet) -> int:
    rollups.take_back(lines)
    return lines.delete()[0]


class HistoryRow(NamedTuple):
    """A validated row of imported history: a job that ran elsewhere."""

    job: str
    user: str
    gpus: float
    start: datetime
    end: datetime
    team: str = ""  # Default: the first team of the user's account, if there is one.
    state: str = ""
    model: str = ""
    cluster: str = ""
    repeat: int = 0  # Tells apart rows of one file that are alike in the first five.

    @property
    def key(self) -> str:
        """Identifies the job, even if its file gains optional columns or loses its seconds."""
        start, end = self.start.timestamp() // 60, self.end.timestamp() // 60
        same = (self.job, self.user.lower(), float(self.gpus), start, end, self.repeat)
        # The time comes first so that a file in order of time writes to one end of the index.
        return f"{start:.0f}-{hashlib.blake2b(repr(same).encode(), digest_size=12).hexdigest()}"


def already_imported(keys: Iterable[str]) -> set[str]:
    return present(Allocation, "key", keys)


def add_history(
    rows: Iterable[HistoryRow], directory: Directory | None = None, import_id: int | None = None
) -> int:
    """Add a batch in one short transaction. Return how many were new."""
    by_key = {row.key: row for row in rows}
    lines = list(_as_lines(by_key.values(), directory or Directory()))
    with transaction.atomic():
        ledger, known = LedgerState.lock(), already_imported(by_key)
        new = [
            NewLine(line, key, row.job)
            for (key, row), line in zip(by_key.items(), lines, strict=True)
            if key not in known
        ]
        add_lines(ledger, new, import_id)
    return len(new)


def remove_history(lines: AllocationQuerySet) -> int:
    return remove_lines(lines.filter(source=Source.IMPORTED))


def _as_lines(rows: Iterable[HistoryRow], directory: Directory) -> Iterator[LedgerLine]:
    for row in rows:
        user_id, user = directory.user(row.user)
        team_id, team = directory.team(row.team or directory.team_of(row.user))
        names = Names(
            *(user_id, team_id, user, team),
            cluster_name=directory.spelling("cluster_name", row.cluster),
            model=directory.spelling("model", row.model),
            queue="",
            outcome=str(row.state) or UNKNOWN_OUTCOME,
            source=Source.IMPORTED.value,
            estimated=False,
            simulated=False,
        )
        yield LedgerLine(names, row.gpus, row.start, row.end, ())
