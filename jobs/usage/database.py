"""What the ledger needs of SQLite and PostgreSQL that the ORM does not offer."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import chain
from typing import Any

from django.db import connection, models

_in_snapshot = ContextVar("in_snapshot", default=False)


def insert(
    model: type[models.Model], columns: Sequence[str], rows: Sequence[Sequence[Any]], then: str = ""
) -> None:
    """Several times as fast as `bulk_create`, and `then` can add to a row that is there."""
    names = ", ".join(map(connection.ops.quote_name, columns))
    one = f"({', '.join(['%s'] * len(columns))})"
    # Few enough for any SQLite, and for psycopg to keep what it made of the statement.
    size = 900 // len(columns)
    with connection.cursor() as cursor:
        for offset in range(0, len(rows), size):
            some = rows[offset : offset + size]
            values = ", ".join([one] * len(some))
            cursor.execute(
                f"INSERT INTO {model._meta.db_table} ({names}) VALUES {values} {then}",
                list(chain.from_iterable(some)),
            )


@contextmanager
def snapshot() -> Iterator[None]:
    """Reads see one moment, so a line that is being rolled up is counted exactly once.

    `atomic` would hold up every writer on SQLite, and give no such promise on PostgreSQL.
    """
    if connection.in_atomic_block or _in_snapshot.get():
        yield
        return
    level = "ISOLATION LEVEL REPEATABLE READ" if connection.vendor == "postgresql" else ""
    with connection.cursor() as cursor:
        cursor.execute(f"BEGIN {level}")
        token = _in_snapshot.set(True)
        try:
            yield
        finally:
            _in_snapshot.reset(token)
            cursor.execute("ROLLBACK")
