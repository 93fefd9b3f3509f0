"""Finds rows that look like corrections: jobs imported before, with one value changed."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from jobs.models import Allocation, Source
from jobs.usage.ledger.directory import Directory
from jobs.usage.ledger.imported import HistoryRow

MINUTE = timedelta(minutes=1)
# For each column that may have been corrected, the columns that have to match.
SAME_BUT_FOR = {"user": "span, job, gpus", "job": "span, user, gpus", "gpus": "span, job, user"}
# A job array has many rows that differ only in name, and two files may each have some of them.
# So rows count as corrections only if the same number of similar rows has disappeared.
_ALIKE = """
    CREATE TABLE alike AS
    SELECT {same}, value FROM
        (SELECT {same}, count(*) n, min({column}) value FROM new GROUP BY {same})
        JOIN (SELECT {same}, count(*) n FROM old GROUP BY {same}) USING ({same}, n)
"""


class Correction(NamedTuple):
    key: str  # Of the line that the ledger has.
    job: str
    column: str
    old: str | float
    new: str | float

    def __str__(self) -> str:
        old, new = (f"{v:g}" if isinstance(v, float) else v for v in (self.old, self.new))
        return f"Job {self.job}: `{self.column}` was {old}, and is now {new}."


def corrections(
    rows: Iterable[HistoryRow], first: datetime, last: datetime
) -> Iterator[Correction]:
    """Compare `rows`, which lie between the two times, with the jobs imported for that period."""
    lines = Allocation.objects.filter(
        source=Source.IMPORTED, ended_at__range=(first - MINUTE, last + MINUTE)
    )
    if not lines.exists():
        return
    directory = Directory()
    stored = lines.values_list("key", "started_at", "ended_at", "job_name", "user_name", "count")
    tables: dict[str, Iterable[tuple[Any, ...]]] = {
        "old": stored.iterator(),
        "new": ((r.key, r.start, r.end, r.job, directory.user(r.user)[1], r.gpus) for r in rows),
    }
    # On disk, so that memory does not grow with the file.
    with closing(sqlite3.connect("")) as scratch:
        for table, jobs in tables.items():
            scratch.execute(f"CREATE TABLE {table} (key PRIMARY KEY, span, job, user, gpus REAL)")
            scratch.executemany(
                f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)",
                ((key, _span(start, end), *rest) for key, start, end, *rest in jobs),
            )
        scratch.execute("CREATE TABLE known AS SELECT key FROM old JOIN new USING (key)")
        _drop(scratch, "known", "key")
        for column, same in SAME_BUT_FOR.items():
            scratch.execute(_ALIKE.format(column=column, same=same))
            found = f"SELECT key, job, {column}, value FROM old JOIN alike USING ({same})"
            for key, job, old, new in scratch.execute(found):
                yield Correction(key, job, column, old, new)
            _drop(scratch, "alike", same)


def _span(start: datetime, end: datetime) -> str:
    return f"{start.timestamp() // 60} {end.timestamp() // 60}"


def _drop(scratch: sqlite3.Connection, settled: str, columns: str) -> None:
    are_settled = f"({columns}) IN (SELECT {columns} FROM {settled})"
    for table in ("old", "new"):
        scratch.execute(f"DELETE FROM {table} WHERE {are_settled}")
    scratch.execute(f"DROP TABLE {settled}")
