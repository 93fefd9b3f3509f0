"""The jobs behind a number, largest first. They add up to it.

A "work" is whatever has lines under one key: a job here, an application on YARN, a Unix user's
work on a node, or a row of imported history.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, groupby, islice
from typing import Any

from django.db.models import Case, Count, F, Max, Q, Sum, When

from jobs.models import Allocation, Source
from jobs.usage.hours import PARTS, Hours
from jobs.usage.lines import FIELDS, LOST_OUTCOMES, Line, Names
from jobs.usage.report import unrolled, window
from jobs.usage.scope import Scope

TITLES = {
    "held": "GPU-hours",
    "busy": "Busy",
    "idle": "Idle",
    "unmeasured": "Not measured",
    "lost": "Lost",
    "wasted": "Wasted",
    "spare": "Idle beside one busy GPU",
    "estimated": "Estimated",
    "simulated": "Simulated",
    "outside": "Used from outside",
    "imported": "Imported",
    "unpriced": "Without a price",
    "cost": "Cost",
}
# A GPU that is idle for this much of the time that it was measured counts as unused.
UNUSED_FROM = 0.9
CHUNK = 200
ORIGINS: dict[str, str] = {
    Source.JOB: "deleted",
    Source.APPLICATION: "YARN application",
    Source.OUTSIDE: "outside any job",
    Source.IMPORTED: "imported",
}


@dataclass(frozen=True)
class Work:
    key: str
    name: str
    job_id: int | None
    names: Names  # Those of its latest line.
    outcomes: list[str]  # Of its last few attempts.
    gpus: float  # The most at once.
    started_at: datetime
    ended_at: datetime | None
    uses_one_gpu: bool  # Of several.
    hours: Hours

    @property
    def origin(self) -> str:
        """For one that has no page."""
        return ORIGINS[self.names.source]

    def amount(self, measure: str) -> float:
        if measure == "spare":
            return self.hours.idle * self.uses_one_gpu
        return float(getattr(self.hours, measure))


def largest(scope: Scope, measure: str) -> Iterator[Work]:
    """Read it within a `snapshot`. The database ranks what lies wholly on the scope's days."""
    rolled_up = Allocation.objects.filter(
        scope.lines,
        Q(edition__gt=0, edition=scope.view.books.edition),
        Q(ended_at__gte=scope.start, started_at__lt=scope.end),
    )
    crosses = Q(started_at__lt=scope.start) | Q(ended_at__gt=scope.end)
    sums = rolled_up.values("key").annotate(
        amount=_amount(scope, measure), crosses=Max(Case(When(crosses, then=1), default=0))
    )
    if measure != "held":  # History without GPUs is listed too.
        sums = sums.filter(amount__gt=0)
    if measure == "spare":
        unused = Count("pk", filter=Q(idle_seconds__gt=F("busy_seconds")))
        sums = sums.alias(lines=Count("pk"), unused=unused).filter(lines__gt=1, unused__gt=0)
    ranked = sums.order_by("-crosses", "-amount", "key").values_list("key", "crosses").iterator()

    unranked = set(unrolled(scope).values_list("key", flat=True))
    inside = []
    for key, is_crossing in ranked:
        if not is_crossing:
            inside.append(key)
            break
        unranked.add(key)
    rest = (key for keys in (inside, (k for k, _ in ranked)) for key in keys if key not in unranked)

    def order(work: Work) -> float:
        return -work.amount(measure)

    both = heapq.merge(
        sorted(_works(scope, sorted(unranked)), key=order), _works(scope, rest), key=order
    )
    return (work for work in both if measure == "held" or work.amount(measure) > 0)


def _amount(scope: Scope, measure: str) -> Any:
    held, busy, idle = F("held_seconds"), F("busy_seconds"), F("idle_seconds")
    is_lost, prices = Q(outcome__in=LOST_OUTCOMES), scope.view.prices
    if measure in PARTS:
        return Sum(held, filter=Q(PARTS[measure]), default=0)
    return {
        "held": Sum(held),
        "busy": Sum(busy),
        "idle": Sum(idle),
        "spare": Sum(idle),
        "unmeasured": Sum(held - busy - idle),
        "lost": Sum(held - idle, filter=is_lost, default=0),
        "wasted": Sum(Case(When(is_lost, then=held), default=idle)),
        "unpriced": Sum(held) - Sum(prices.times(held, flat=True), default=0),
        "cost": Sum(prices.times(held), default=0),
    }[measure]


def _works(scope: Scope, keys: Iterable[str]) -> Iterator[Work]:
    keys = iter(keys)
    while chunk := list(islice(keys, CHUNK)):
        found = defaultdict(list)
        lines = Allocation.objects.filter(scope.lines, scope.overlap_unindexed, key__in=chunk)
        for row in lines.values_list(*FIELDS, "key", "job_name", "job"):
            found[row[-3]].append(row)
        yield from (_work(scope, found[key]) for key in chunk if key in found)


def _work(scope: Scope, rows: list[tuple[Any, ...]]) -> Work:
    rows.sort(key=lambda row: Line.of(row).started_at)
    lines, hours = [Line.of(row) for row in rows], Hours()
    used: list[Line] = []
    unused: list[Line] = []
    for line in lines:
        own = Hours()
        for start, end, busy, idle in window(line, scope):
            own.add(line.names, line.weigh(end - start, busy, idle), scope.view.prices)
        hours += own
        is_unused = own.idle > 0 and own.idle >= UNUSED_FROM * (own.idle + own.busy)
        (unused if is_unused else used).append(line)
    ends = [line.ended_at for line in lines]
    key, name, job_id = rows[-1][-3:]
    gpus = _most_at_once(lines)
    is_job = lines[-1].names.source == Source.JOB
    attempts = lines if is_job else lines[-1:]
    return Work(
        key,
        name,
        job_id,
        lines[-1].names,
        [outcome for outcome, _ in groupby(each.names.outcome for each in attempts)][-3:],
        gpus,
        lines[0].started_at,
        None if None in ends else max(filter(None, ends)),
        is_job and gpus > 1 and bool(unused and hours.busy) and _most_at_once(used) == 1,
        hours,
    )


def _most_at_once(lines: list[Line]) -> float:
    if len(lines) == 1:
        return lines[0].gpus
    changes = [(line.started_at, line.gpus) for line in lines]
    changes += [(line.ended_at, -line.gpus) for line in lines if line.ended_at]
    return round(max(accumulate(gpus for _, gpus in sorted(changes)), default=0), 2)
