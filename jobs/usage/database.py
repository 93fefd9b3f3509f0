"""What the ledger needs of SQLite and PostgreSQL that the ORM does not offer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from django.db import connection, models

_in_snapshot = ContextVar("in_snapshot", default=False)


def insert(
    model: type[models.Model], columns: Sequence[str], rows: Sequence[Sequence[Any]], then: str = ""
) -> None:
    """Several times as fast as `bulk_create`, and `then` can add to a row that is there."""
    table, names = model._meta.db_table, ", ".join(map(connection.ops.quote_name, columns))
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":  # psycopg is slow with many parameters.
            records = f"SELECT {names} FROM json_populate_recordset(NULL::{table}, %s)"
            document = json.dumps([dict(zip(columns, row, strict=True)) for row in rows])
            cursor.execute(f"INSERT INTO {table} ({names}) {records} {then}", [document])
        else:
            values = ", ".join(["%s"] * len(columns))
            cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({values}) {then}", rows)


def as_stored(moment: datetime) -> str:
    """For `insert`. Django keeps both databases in UTC."""
    return str(moment.astimezone(UTC)).removesuffix("+00:00")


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
            cursor.execute("COMMIT")
