"""How long jobs that ask for GPUs have waited, from their timelines or their clusters' records.

Once a job stops waiting, its totals are stored on it. Reports use those when the whole wait lies
within their days.
"""

import heapq
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, lru_cache
from itertools import dropwhile, groupby, pairwise
from typing import Any

from django.db import transaction
from django.db.models import Count, F, FloatField, Q, Sum, Value
from django.db.models.functions import Coalesce, Greatest, Least, Lower

from devices.bulk import update
from jobs.models import Allocation, Event, Job, Reason, State
from jobs.models.job import WAITING_STATES, JobQuerySet, by_name
from jobs.spec.shape import Shape
from jobs.usage.reports.scope import UNNAMED, Scope

ANY_MODEL = "(any model)"
FILTERS = ("user", "team", "cluster")
COUNTED = (State.QUEUED, State.SCHEDULED)
BATCH = 500
# Before any scope: for a job that ended while it was held.
NEVER = datetime(1900, 1, 1, tzinfo=UTC)
UNMET = F("gpus") * F("room_seconds")
_NAMES = (
    *("pk", "name", "owner__username", "shape", "gpus"),
    *("cluster__is_simulated", "cluster__has_simulated_devices"),
)

Span = tuple[str, datetime, datetime | None]  # A state, from and to.


@dataclass
class Wait:
    """One job's waiting on the scope's days."""

    job_id: int | None  # None for one that was not started here.
    name: str = ""
    user: str = ""
    model: str = ""  # As it was asked for.
    gpus: int = 0
    simulated: bool = False
    room_spans: list[tuple[float, float]] = field(default_factory=list)
    queued_seconds: float = 0  # Mostly on a limit.
    is_waiting: bool = False

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> "Wait":
        """Build one from a row that begins with `_NAMES`, and may go on with the other fields."""
        pk, name, user, shape, gpus, is_demo, has_stand_ins, *rest = row
        simulated = has_stand_ins or is_demo
        return cls(pk, name, user, model_in(shape), gpus, simulated, *rest)

    def add(self, state: str, since: datetime, until: datetime) -> None:
        until = max(since, until)
        if state == State.SCHEDULED:
            self.room_spans.append((since.timestamp(), until.timestamp()))
        else:
            self.queued_seconds += (until - since).total_seconds()

    @property
    def room_seconds(self) -> float:
        return sum(end - start for start, end in self.room_spans)

    @property
    def unmet_gpu_hours(self) -> float:
        return self.gpus * self.room_seconds / 3600


class Waits:
    """The waits in a scope, whose `model` is the one asked for. Use within a `snapshot`."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._start, self._end = scope.start, min(scope.end, scope.view.now)
        viewer = scope.view.viewer
        jobs = Job.objects.visible_to(viewer) if viewer else Job.objects.all()
        self._jobs = jobs.filter(gpus__gt=0, created_at__lt=self._end)
        for group in scope.only.keys() & FILTERS:
            keys = scope.only[group]
            nameless = Q(team=None) if group == "team" and UNNAMED[group] in keys else Q()
            self._jobs = self._jobs.filter(by_name(group, "in", keys) | nameless)

    def _has(self, model: str) -> bool:
        return model.lower() in map(str.lower, self._scope.only.get("model", [model]))

    @cached_property
    def summed_up(self) -> JobQuerySet:
        """Jobs whose stored totals can be used, as their whole wait lies within the days."""
        jobs = self._jobs.filter(
            created_at__gte=self._start, waited_until__gte=self._start, waited_until__lt=self._end
        )
        if "model" in self._scope.only:
            shapes = jobs.values_list("shape", flat=True).distinct()
            return jobs.filter(shape__in=[shape for shape in shapes if self._has(model_in(shape))])
        return jobs

    @cached_property
    def others(self) -> list[Wait]:
        """Waits read from timelines: unfinished ones, and those that cross the range's edge."""
        start, end, jobs = self._start, self._end, self._jobs
        crossing = Q(created_at__lt=start) | Q(waited_until__gte=end)
        ids = jobs.filter(waited_until=None).values("pk")
        ids = ids.union(jobs.filter(crossing, waited_until__gte=start).values("pk"), all=True)
        found = {}
        for names, spans in _spans_of(ids, *_NAMES):
            wait = Wait.of(names)
            if not self._has(wait.model):
                continue
            for state, since, until in spans:
                if since < end and (until or self._scope.view.now) >= start:
                    found[wait.job_id] = wait
                    wait.is_waiting |= not until
                    wait.add(state, max(since, start), min(until or end, end))
        return list(found.values())

    @cached_property
    def _outside(self) -> Any:
        """The lines of runs that were not started here, each with its wait on these days."""
        scope, start, end = self._scope, self._start.timestamp(), math.ceil(self._end.timestamp())
        chosen = replace(scope, only={g: keys for g, keys in scope.only.items() if g in FILTERS})
        lines = Allocation.objects.filter(
            chosen.lines, wait_ended__gte=int(start), wait_began__lt=end
        ).annotate(
            asked=Coalesce("asked_model", Value(ANY_MODEL)),
            began=Greatest("wait_began", int(start)),
            ended=Least("wait_ended", end),
        )
        if models := scope.only.get("model"):
            lines = lines.alias(small=Lower("asked")).filter(small__in=map(str.lower, models))
        return lines.alias(unmet=(F("ended") - F("began")) * F("count"))

    def outside(self) -> Iterator[tuple[str, float, bool, int, int]]:
        """The model, GPUs, whether they are simulated, and the start and end of each such wait."""
        rows = self._outside.values_list("asked", "count", "simulated", "began", "ended")
        yield from rows.iterator()

    def totals(self) -> tuple[int, float]:
        """How many jobs, and their unmet GPU-hours."""
        sums = self.summed_up.aggregate(jobs=Count("*"), unmet=Sum(UNMET, default=0.0))
        hours = sums["unmet"] / 3600 + sum(wait.unmet_gpu_hours for wait in self.others)
        outside = self._outside.annotate(seconds=F("unmet")).aggregate(
            jobs=Count("*"), unmet=Sum("seconds", default=0.0, output_field=FloatField())
        )
        return sums["jobs"] + len(self.others) + outside["jobs"], hours + outside["unmet"] / 3600

    def longest(self, count: int | None = None) -> Iterator[Wait]:
        """Waits by unmet GPU-hours, most first. With `count`, only that many are in order."""
        order = (UNMET.desc(), F("pk").desc())
        first = self.summed_up.order_by(*order).values("pk")[:count]
        rows = Job.objects.filter(pk__in=first).order_by(*order)
        summed_up = map(
            Wait.of, rows.values_list(*_NAMES, "room_spans", "queued_seconds").iterator()
        )
        lines = self._outside.order_by("-unmet", "-pk").values_list(
            "job_name", "user_name", "asked", "count", "simulated", "began", "ended"
        )
        outside = (
            Wait(None, name, user, model, round(gpus), simulated, [(began, ended)])
            for name, user, model, gpus, simulated, began, ended in lines[:count].iterator()
        )
        return heapq.merge(sorted(self.others, key=_place), summed_up, outside, key=_place)


def _place(wait: Wait) -> tuple[float, int]:
    return -wait.unmet_gpu_hours, -(wait.job_id or 0)


def _spans_of(job_ids: Any, *names: str) -> Iterator[tuple[tuple[Any, ...], list[Span]]]:
    """For each job, the fields that are named and the spans in which it waited."""
    events = Event.objects.filter(job__in=job_ids).order_by("job", "pk")
    rows = events.values_list("state", "at", "reason", *(f"job__{name}" for name in names))
    for job, group in groupby(rows.iterator(), lambda row: row[3:]):
        own = list(group)
        if own[0][2] == Reason.DEPENDENCY:  # Its owner had it wait for other jobs.
            own = list(dropwhile(lambda row: row[0] == State.QUEUED, own))
        pairs: Iterator[Any] = pairwise([*own, (None, None)])
        yield job, [(*this[:2], then[1]) for this, then in pairs if this[0] in COUNTED]


@transaction.atomic
def sum_up() -> bool:
    """Store the totals for a batch of jobs that stopped waiting. Return whether more remain."""
    due = Job.objects.filter(gpus__gt=0, waited_until=None).exclude(state__in=WAITING_STATES)
    created = dict(due.select_for_update(skip_locked=True).values_list("pk", "created_at")[:BATCH])
    spans, rows = dict(_spans_of(created, "pk")), []
    for job_id, last in created.items():
        wait, own = Wait(job_id), spans.get((job_id,), ())
        for state, since, until in own:
            wait.add(state, since, until or since)
            last = max(last, since, until or since)
        sums = {
            name: getattr(wait, name) for name in ("room_spans", "room_seconds", "queued_seconds")
        }
        rows.append((job_id, {"waited_until": last if own else NEVER, **sums}))
    update(Job, rows)
    return len(rows) == BATCH


@lru_cache(maxsize=1000)
def model_in(shape: str) -> str:
    """The GPU model that a job asks for: that of the first role to name one."""
    asked = (resources.gpu_model for _, resources in Shape.stored(shape).runs)
    return next(filter(None, asked), ANY_MODEL)
