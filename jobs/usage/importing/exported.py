"""Reads a scheduler's own table of past runs, such as that of `sacct -P`, as rows of history."""

import sqlite3
from collections.abc import Callable, Iterator
from datetime import datetime
from enum import Enum

from jobs.engines.runs import Export, Run
from jobs.usage.importing.table import Table
from jobs.usage.ledger.imported import HistoryRow

_SEEN = "INSERT INTO seen VALUES (?, 0) ON CONFLICT DO NOTHING"
Cells = dict[str, str]
MOST_WAYS = 20_000


class LeftOut(Enum):
    NEVER_STARTED = "Never started"
    RUNNING = "Still running"
    NO_GPU = "Without a GPU"
    TWICE = "Listed a second time"


def runs_in(
    table: Table,
    time_in: Callable[[Cells, str], datetime],
    checked: Callable[[HistoryRow], HistoryRow],
    seen: sqlite3.Connection,
) -> Iterator[tuple[int, HistoryRow | LeftOut | str]]:
    """A run that held GPUs of several models has a row for each. Its steps have none."""
    assert table.export
    resizes: dict[tuple[str, str, datetime], list[datetime]] = {}
    for line, cells in _whole_rows(table):
        try:
            run, cluster = _run_of(_readings(table, table.export, cells), table.export, time_in)
            if not run:
                continue
            if not (run.started_at and run.ended_at and run.gpus):
                why = LeftOut.NO_GPU if run.ended_at else LeftOut.RUNNING
                yield line, why if run.started_at else LeftOut.NEVER_STARTED
                continue
            # The parts of a resized job may all be given its first start.
            job, end = (cluster, run.label, run.started_at), run.ended_at
            start = max((at for at in resizes.get(job, ()) if at < end), default=run.started_at)
            if run.outcome == "resized":
                resizes.setdefault(job, []).append(end)
            for model, gpus in run.gpus.items():
                span, name = (start, end), (run.name or run.label)[:200]
                row = HistoryRow(name, run.user, gpus, *span, "", run.outcome, model, cluster)
                row = checked(row._replace(run=run))
                # Exports of periods that touch both have the jobs that ran across their edge.
                yield line, row if seen.execute(_SEEN, [row.key]).rowcount else LeftOut.TWICE
        except ValueError as problem:
            yield line, str(problem)


def _whole_rows(table: Table) -> Iterator[tuple[int, list[str]]]:
    """Nothing is quoted, so a name with a newline spreads its row over several lines."""
    assert table.export
    width, begun = len(table.names), None
    ends_freely = table.names[-1] in table.export.free_text
    for line, cells in table.cells():
        if not table.is_plain:
            yield line, cells + [""] * (width - len(cells))
            continue
        if begun:
            line, cells = begun[0], [*begun[1][:-1], f"{begun[1][-1]} {cells[0]}", *cells[1:]]
        elif ends_freely and not any(cells[1:]):
            continue
        if len(cells) >= width:
            begun = None
            yield line, cells
        else:
            begun = line, cells
    if begun:
        yield begun


def _readings(table: Table, export: Export, cells: list[str]) -> list[Cells]:
    """Where free text holds the separator, each way in which the cells fit their columns."""
    width, rows = len(table.names), []
    if len(cells) < width:
        raise ValueError("it has fewer cells than the header. Was the file cut short?")
    if table.has_final_separator and not cells[-1] and len(cells) > width:  # From `sacct -p`.
        cells = cells[:-1]
    if len(cells) > width:
        rows = _fitted(table, export, cells)
    if not (rows or any(cells[width:])):  # A spreadsheet may add empty cells.
        rows = [tuple(cells)]
    return [{column: row[place].strip() for column, place in table.places.items()} for row in rows]


def _fitted(table: Table, export: Export, cells: list[str]) -> list[tuple[str, ...]]:
    """Several columns may have it, as a job's name is in its command line too."""
    more, read = len(cells) - len(table.names), set(table.places.values())
    # How many of the extra cells the columns so far have taken, and those columns' values.
    ways: set[tuple[int, tuple[str, ...]]] = {(0, ())}
    for n, name in enumerate(table.names):
        is_free, shape = name in export.free_text, export.shapes.get(name)
        if (len(ways) * (more + 1) if is_free else 0) > MOST_WAYS:
            return []
        ways = {
            (upto, (*row, table.separator.join(cells[n + taken : n + upto + 1]) * (n in read)))
            for taken, row in ways
            if not shape or shape.fullmatch(cells[n + taken].strip())
            for upto in range(taken, (more if is_free else taken) + 1)
        }
    return sorted(row for taken, row in ways if taken == more)


def _run_of(
    readings: list[Cells], export: Export, time_in: Callable[[Cells, str], datetime]
) -> tuple[Run | None, str]:
    """With its cluster."""
    found = []
    for cells in readings:
        try:
            run = export.run_in(cells, lambda column: time_in(cells, column))  # noqa: B023
        except ValueError:
            if len(readings) == 1:
                raise
        else:
            found.append((run, cells.get("cluster", "")))
    if len(found) != 1 and len({repr((r and r._replace(name=""), c)) for r, c in found}) != 1:
        raise ValueError(f"it has more cells than the header. {export.advice}")
    return found[0]
