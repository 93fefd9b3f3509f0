"""GPU-hours for a range of days in the site's time zone."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta

from django.db.models import Q
from django.utils import timezone

from jobs.models import Allocation, Job
from jobs.models.ledger import AllocationQuerySet
from jobs.spec import GPU

COLUMNS = {
    "user": "user_name",
    "team": "team_name",
    "model": "model",
    "cluster": "cluster_name",
    "state": "outcome",
}
GROUPS = [*COLUMNS, "day"]
UNNAMED = {"team": "(no team)", "model": "(unknown model)"}
MAX_DAYS = 3660


@dataclass
class Row:
    key: str
    gpu_hours: float = 0
    estimated_gpu_hours: float = 0
    simulated_gpu_hours: float = 0
    by_day: dict[date, float] = field(default_factory=lambda: defaultdict(float))

    def add(self, day: date, hours: float, *, estimated: bool, simulated: bool) -> None:
        self.gpu_hours += hours
        self.estimated_gpu_hours += hours * estimated
        self.simulated_gpu_hours += hours * simulated
        self.by_day[day] += hours


@dataclass(frozen=True)
class Report:
    days: list[date]
    group_by: str
    total: Row
    rows: list[Row]


def start_of(day: date) -> datetime:
    return datetime.combine(day, time.min, timezone.get_default_timezone()).astimezone(UTC)


def overlapping(allocations: AllocationQuerySet, first: date, last: date) -> AllocationQuerySet:
    return allocations.filter(
        Q(ended_at=None) | Q(ended_at__gt=start_of(first)),
        started_at__lt=start_of(last + timedelta(days=1)),
        resource=GPU,
    )


def usage_report(allocations: AllocationQuerySet, first: date, last: date, group_by: str) -> Report:
    """Both days are included. What is still held counts up to now."""
    days = [first + timedelta(days=n) for n in range((last - first).days + 1)]
    # Kept in UTC, where a difference is real time even on a day of 23 or 25 hours.
    midnights = [start_of(day) for day in [*days, last + timedelta(days=1)]]
    now = timezone.now()
    total = Row("total")
    rows: dict[str, Row] = {}
    spans = overlapping(allocations, first, last).values_list(
        COLUMNS.get(group_by, "id"), "started_at", "ended_at", "count", "estimated", "simulated"
    )
    for name, started_at, ended_at, count, estimated, simulated in spans.iterator():
        start, end = max(started_at, midnights[0]), min(ended_at or now, midnights[-1])
        index = bisect_right(midnights, start) - 1
        while start < end:
            day, until = days[index], min(end, midnights[index + 1])
            key = day.isoformat() if group_by == "day" else name or UNNAMED[group_by]
            if key not in rows:
                rows[key] = Row(key)
            hours = count * (until - start).total_seconds() / 3600
            for row in (rows[key], total):
                row.add(day, hours, estimated=estimated, simulated=simulated)
            start, index = until, index + 1

    ordered = sorted(rows.values(), key=lambda row: row.key)
    if group_by != "day":
        ordered.sort(key=lambda row: -row.gpu_hours)
    return Report(days, group_by, total, ordered)


def gpu_hours_of(job: Job) -> float:
    now = timezone.now()
    spans = Allocation.objects.filter(job=job, resource=GPU)
    seconds = (((s.ended_at or now) - s.started_at).total_seconds() * s.count for s in spans)
    return sum(seconds) / 3600
