"""Waiting times and unmet demand, by the model of GPU that jobs asked for."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate, chain, islice

from django.db.models import TextField
from django.db.models.functions import Cast

from devices.models import Cluster
from jobs.spec.values import is_model
from jobs.usage.ledger.database import snapshot
from jobs.usage.reports.capacity import installed_hours, whole_site
from jobs.usage.reports.report import tally
from jobs.usage.reports.scope import Scope
from jobs.usage.reports.waits import ANY_MODEL, Waits, model_in


@dataclass(frozen=True)
class Demand:
    key: str
    jobs: int
    waiting_now: int
    median_wait_seconds: float | None
    p90_wait_seconds: float | None
    unmet_gpu_hours: float
    queued_gpu_hours: float
    mean_gpus_short: float
    peak_gpus_short: int
    simulated: bool
    # Of the whole site's cards that could have served, and only for leads and admins.
    capacity_gpu_hours: float | None = None
    used_gpu_hours: float | None = None


@dataclass(frozen=True)
class DemandReport:
    scope: Scope
    total: Demand
    rows: list[Demand]


@dataclass(slots=True)
class _Sums:
    lengths: list[float] = field(default_factory=list)
    changes: list[tuple[float, int]] = field(default_factory=list)  # In the GPUs waited for.
    unmet_seconds: float = 0
    queued_seconds: float = 0
    waiting_now: int = 0
    simulated: bool = False

    def add(
        self, gpus: int, room: Iterable[Sequence[float]], queued: float, is_simulated: bool
    ) -> None:
        seconds = 0.0
        for start, end in room:
            self.changes += (start, gpus), (end, -gpus)
            seconds += end - start
        self.lengths.append(seconds + queued)
        self.unmet_seconds += gpus * seconds
        self.queued_seconds += gpus * queued
        self.simulated |= is_simulated


def demand_report(scope: Scope) -> DemandReport:
    with snapshot():
        by_model = _sums_by_model(Waits(scope))
        rows = [_demand(scope, model, [sums]) for model, sums in by_model.items()]
        if rows and scope.view.sees_capacity:
            installed = installed_hours(scope)
            used = {key: hours.held for (key,), hours in tally(whole_site(scope), "model").items()}
            rows = [
                replace(row, capacity_gpu_hours=_of(row, installed), used_gpu_hours=_of(row, used))
                for row in rows
            ]
    rows.sort(key=lambda row: -row.unmet_gpu_hours)
    return DemandReport(scope, _demand(scope, "total", list(by_model.values())), rows)


def _sums_by_model(waits: Waits) -> dict[str, _Sums]:
    by_model: dict[str, _Sums] = defaultdict(_Sums)
    spellings: dict[str, str] = {}

    @cache
    def sums_of(model: str) -> _Sums:
        return by_model[spellings.setdefault(model.lower(), model)]

    for wait in waits.others:
        sums_of(wait.model).add(wait.gpus, wait.room_spans, wait.queued_seconds, wait.simulated)
        sums_of(wait.model).waiting_now += wait.is_waiting
    for model, held, is_simulated, *span in waits.outside():
        sums_of(model).add(round(held), [span], 0, is_simulated)
    simulated = {each.pk for each in Cluster.objects.defer("facts") if each.shows_simulation}
    rows = waits.summed_up.values_list(
        "shape", "gpus", "queued_seconds", "cluster", Cast("room_spans", TextField())
    ).iterator()
    while chunk := list(islice(rows, 2000)):  # Decoded together, as each call has a high price.
        rooms = json.loads(f"[{','.join([row[-1] for row in chunk])}]")
        for (shape, gpus, queued, cluster, _), room in zip(chunk, rooms, strict=True):
            sums_of(model_in(shape)).add(gpus, room, queued, cluster in simulated)
    return by_model


def _of(row: Demand, by_model: dict[str, float]) -> float:
    return sum(
        h for model, h in by_model.items() if row.key == ANY_MODEL or is_model(row.key, model)
    )


def _demand(scope: Scope, key: str, parts: list[_Sums]) -> Demand:
    for part in parts:  # In place, which leaves the total's sort only runs to merge.
        part.lengths.sort()
        part.changes.sort()
    lengths = sorted(chain.from_iterable(part.lengths for part in parts))
    changes = sorted(chain.from_iterable(part.changes for part in parts))
    unmet = sum(part.unmet_seconds for part in parts) / 3600
    elapsed_hours = (min(scope.end, scope.view.now) - scope.start).total_seconds() / 3600

    def rank(part: float) -> float | None:
        return lengths[math.ceil(len(lengths) * part) - 1] if lengths else None

    return Demand(
        key,
        jobs=len(lengths),
        waiting_now=sum(part.waiting_now for part in parts),
        median_wait_seconds=rank(0.5),
        p90_wait_seconds=rank(0.9),
        unmet_gpu_hours=unmet,
        queued_gpu_hours=sum(part.queued_seconds for part in parts) / 3600,
        mean_gpus_short=unmet / elapsed_hours if unmet else 0,
        peak_gpus_short=max(accumulate(gpus for _, gpus in changes), default=0),
        simulated=any(part.simulated for part in parts),
    )
