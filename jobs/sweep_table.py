"""A sweep's jobs, best first."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

from jobs.models import Attempt, Job, Metric, State, Sweep

Goal = Literal["min", "max"]


@dataclass(frozen=True)
class Row:
    job: Job
    values: dict[str, str]
    result: float | None  # The best that the metric reached.
    last: float | None  # The last that was finite.
    diverged: bool


@dataclass(frozen=True)
class Table:
    sweep: Sweep
    metrics: list[str]
    metric: str | None
    goal: Goal
    rows: list[Row]
    is_final: bool  # A job's last metrics are read a moment after it has ended.

    @property
    def states(self) -> Counter[str]:
        return Counter(row.job.state for row in self.rows)

    @property
    def ended(self) -> bool:
        return all(row.job.ended_at for row in self.rows)

    @property
    def best(self) -> Row | None:
        """Of those that succeeded: the rest may have left no model."""
        ranked = (row for row in self.rows if row.result is not None)
        return next((row for row in ranked if row.job.state == State.SUCCEEDED), None)


def table_of(sweep: Sweep, metric: str | None = None, goal: Goal | None = None) -> Table:
    """Jobs that have not reported the metric come last, in their order."""
    is_final = not Attempt.objects.filter(job__sweep=sweep, tidied=False).exists()
    reported = Metric.objects.filter(job__sweep=sweep)
    names = list(reported.order_by("name").values_list("name", flat=True).distinct())
    losses = [name for name in names if "loss" in name.lower()]
    metric = metric or sweep.terms.metric or max(losses, key=lambda n: "val" in n, default=None)
    goal = goal or sweep.terms.goal
    found = {
        job: rest
        for job, *rest in reported.filter(name=metric).values_list("job", goal, "last", "diverged")
    }
    rows = [
        Row(job, sweep.values_in(job.spec["env"]), *found.get(job.pk, (None, None, False)))
        for job in sweep.jobs.order_by("id")
    ]
    sign = 1 if goal == "min" else -1
    rows.sort(key=lambda row: (row.result is None, sign * (row.result or 0)))
    return Table(sweep, names, metric, goal, rows, is_final)
