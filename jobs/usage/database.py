"""What the ledger needs of SQLite and PostgreSQL that the ORM does not offer."""

import json
from collections.abc import Iterable, Iterator, Sequence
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
        if connection.vendor == "postgresql" and rows:
            # A JSON list for each column, since psycopg is slow with many parameters.
            types = {field.column: field.db_type(connection) or "" for field in model._meta.fields}
            # A cast to varchar(N) would cut text short rather than refuse it.
            casts = ", ".join(f'"{name}"::{types[name].partition("(")[0]}' for name in columns)
            lists = ", ".join(["json_array_elements_text(%s)"] * len(columns))
            records = f"SELECT {casts} FROM ROWS FROM ({lists}) AS given ({names})"
            documents = [json.dumps(column) for column in zip(*rows, strict=True)]
            cursor.execute(f"INSERT INTO {table} ({names}) {records} {then}", documents)
        else:
            values = ", ".join(["%s"] * len(columns))
            cursor.executemany(f"INSERT INTO {table} ({names}) VALUES ({values}) {then}", rows)


def present(model: type[models.Model], column: str, values: Iterable[Any]) -> set[Any]:
    """Those of the values that some row has. `__in` spends far longer on a long list."""
    with connection.cursor() as cursor:
        query, values = f'SELECT "{column}" FROM {model._meta.db_table} WHERE "{column}"', [*values]
        if connection.vendor == "postgresql":
            cursor.execute(f"{query} = ANY(%s)", [values])
        else:
            cursor.execute(f"{query} IN (SELECT value FROM json_each(%s))", [json.dumps(values)])
        return {value for (value,) in cursor.fetchall()}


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
