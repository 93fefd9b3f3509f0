"""How long jobs that ask for GPUs have waited, and for which models. From the jobs' timelines."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from itertools import accumulate

from django.db.models import OuterRef, Q, Subquery

from jobs.engines.local.scheduler.rooms import is_model
from jobs.lifecycle.machine import Shape
from jobs.models import Event, Job, State
from jobs.usage.capacity import capacity_report, whole_site
from jobs.usage.report import tally
from jobs.usage.scope import UNNAMED, Scope

ANY_MODEL = "(any model)"
FILTERS = {"user": "owner__username", "team": "team__name", "cluster": "cluster__name"}


@dataclass
class Wait:
    """One job's waiting on the scope's days."""

    job_id: int
    name: str
    user: str
    model: str  # As it was asked for.
    gpus: int
    simulated: bool
    for_room: list[tuple[datetime, datetime]]
    queued_seconds: float = 0  # On a limit, or for the cluster to accept it.
    is_waiting: bool = False

    @property
    def room_seconds(self) -> float:
        return sum((end - start).total_seconds() for start, end in self.for_room)

    @property
    def seconds(self) -> float:
        return self.room_seconds + self.queued_seconds

    @property
    def unmet_gpu_hours(self) -> float:
        return self.gpus * self.room_seconds / 3600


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


def waits(scope: Scope) -> list[Wait]:
    """The most unmet first. Of the scope's filters, `model` is the one that was asked for."""
    viewer, now = scope.view.viewer, scope.view.now
    start, end = scope.start, min(scope.end, now)
    jobs = Job.objects.visible_to(viewer) if viewer else Job.objects.all()
    jobs = jobs.filter(Q(ended_at=None) | Q(ended_at__gte=start), gpus__gt=0, created_at__lt=end)
    for group in FILTERS.keys() & scope.only.keys():
        keys = scope.only[group]
        nameless = Q(team=None) if group == "team" and UNNAMED[group] in keys else Q()
        jobs = jobs.filter(Q((f"{FILTERS[group]}__in", keys)) | nameless)
    later = Event.objects.filter(job=OuterRef("job"), pk__gt=OuterRef("pk")).order_by("pk")
    events = Event.objects.filter(job__in=jobs, state__in=[State.QUEUED, State.SCHEDULED])
    spans = defaultdict(list)
    for job_id, state, at, until in events.order_by().values_list(
        "job", "state", "at", Subquery(later.values("at")[:1])
    ):
        if at < end and (until or now) >= start:
            spans[job_id].append((state, max(at, start), until))

    found = []
    for pk, name, user, gpus, shape, engine, has_stand_ins in jobs.values_list(
        *("pk", "name", "owner__username", "gpus", "shape"),
        *("cluster__engine", "cluster__has_simulated_devices"),
    ):
        model = _model_in(shape)
        if pk in spans and model in scope.only.get("model", [model]):
            wait = Wait(pk, name, user, model, gpus, has_stand_ins or engine == "simulated", [])
            for state, since, until in spans[pk]:
                wait.is_waiting |= not until
                until = max(since, min(until or end, end))
                if state == State.SCHEDULED:
                    wait.for_room.append((since, until))
                else:
                    wait.queued_seconds += (until - since).total_seconds()
            found.append(wait)
    return sorted(found, key=lambda wait: (-wait.unmet_gpu_hours, -wait.job_id))


@lru_cache(maxsize=1000)
def _model_in(shape: str) -> str:
    """That of the first role to name one."""
    asked = (resources.gpu_model for _, resources in Shape.model_validate_json(shape).runs)
    return next(filter(None, asked), ANY_MODEL)


@dataclass(frozen=True)
class DemandReport:
    scope: Scope
    total: Demand
    rows: list[Demand]


def demand_report(scope: Scope) -> DemandReport:
    every, by_model = waits(scope), defaultdict(list)
    for wait in every:
        by_model[wait.model].append(wait)
    rows = [_demand(scope, model, own) for model, own in by_model.items()]
    if rows and scope.view.sees_capacity:
        installed = capacity_report(scope).total.models
        used = {key: hours.held for (key,), hours in tally(whole_site(scope), "model").items()}
        rows = [
            replace(row, capacity_gpu_hours=_of(row, installed), used_gpu_hours=_of(row, used))
            for row in rows
        ]
    rows.sort(key=lambda row: -row.unmet_gpu_hours)
    return DemandReport(scope, _demand(scope, "total", every), rows)


def _of(row: Demand, by_model: dict[str, float]) -> float:
    return sum(
        h for model, h in by_model.items() if row.key == ANY_MODEL or is_model(row.key, model)
    )


def _demand(scope: Scope, key: str, found: Sequence[Wait]) -> Demand:
    lengths = sorted(wait.seconds for wait in found)
    unmet = sum(wait.unmet_gpu_hours for wait in found)
    elapsed_hours = (min(scope.end, scope.view.now) - scope.start).total_seconds() / 3600
    changes = sorted(
        change
        for wait in found
        for start, end in wait.for_room
        for change in ((start, wait.gpus), (end, -wait.gpus))
    )

    def rank(part: float) -> float | None:
        return lengths[math.ceil(len(lengths) * part) - 1] if lengths else None

    return Demand(
        key,
        jobs=len(found),
        waiting_now=sum(wait.is_waiting for wait in found),
        median_wait_seconds=rank(0.5),
        p90_wait_seconds=rank(0.9),
        unmet_gpu_hours=unmet,
        queued_gpu_hours=sum(wait.gpus * wait.queued_seconds / 3600 for wait in found),
        mean_gpus_short=unmet / elapsed_hours if unmet else 0,
        peak_gpus_short=max(accumulate(gpus for _, gpus in changes), default=0),
        simulated=any(wait.simulated for wait in found),
    )
