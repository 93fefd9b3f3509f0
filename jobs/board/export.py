import csv
import io
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache

from devices.history import MEASURES
from jobs.board.fleet import Board
from jobs.board.slots import Slot
from jobs.spec import GPU
from jobs.usage.reports.export import BEFORE_FORMULA

OWN_COLUMNS = ("uuid", "resource", "model", "index", "memory_mib", *MEASURES, "read_at")
COLUMNS = (
    *("cluster", "node", *OWN_COLUMNS, "slice_of", "state", "why"),
    *("user", "team", "held_since", "job", "job_name", "simulated", "idle_since"),
)


def as_csv(board: Board) -> str:
    """What is not reported is an empty cell, which a spreadsheet keeps out of its averages."""
    text, cell = io.StringIO(), lru_cache(maxsize=None, typed=True)(_cell)
    writer = csv.writer(text)
    writer.writerow(COLUMNS)
    writer.writerows(map(cell, map(row.get, COLUMNS)) for row in _rows(board))
    return text.getvalue()


def _rows(board: Board) -> Iterator[dict[str, object]]:
    for entry in board.nodes:
        cluster = entry.node.cluster
        place = {"cluster": cluster.name, "node": entry.node.name}
        for slot in entry.slots:
            for part in slot.with_slices():
                simulated = part.device.simulated or cluster.shows_simulation
                yield {**place, **_row(part), "simulated": simulated}
        for state in entry.unlisted:
            yield {**place, "resource": GPU, "state": state, "simulated": cluster.shows_simulation}


def _row(slot: Slot) -> dict[str, object]:
    device, holder = slot.device, slot.holder
    row = {name: getattr(device, name) for name in OWN_COLUMNS}
    row |= {"slice_of": device.parent and device.parent.uuid, "state": slot.state, "why": slot.why}
    if holder:
        row["held_since"] = holder.since
        for column in ("user", "team"):
            row[column] = ", ".join(sorted({getattr(each, column) for each in slot.holders} - {""}))
    if slot.is_idle:
        row["idle_since"] = slot.since
    if holder and holder.job:
        row |= {"job": holder.job.pk, "job_name": holder.job.name}
    return row


def _cell(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat(timespec="seconds")
    return BEFORE_FORMULA.sub(r"\1'", value) if isinstance(value, str) else value
