"""Setting limits and monthly budgets, and how each stands."""

from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate
from typing import Any
from urllib.parse import urlencode

from django.contrib.auth.models import User
from django.db.models import Q, Sum
from django.utils import timezone

from jobs import audit
from jobs.lifecycle.limits import gpus_in_words
from jobs.lifecycle.nudges import nudge_placement
from jobs.models import Attempt, Job, Limit, Team
from jobs.models.limits import LimitQuerySet
from jobs.usage.days import DAY, next_month, start_of
from jobs.usage.report import gpu_hours_by_day

PACE_DAYS = 7


@dataclass(frozen=True)
class Standing:
    limit: Limit
    gpus_held: int  # By the jobs that the limit counts.
    month: date  # Its first day.
    gpu_hours: float
    projected: float  # By the month's end, at the recent pace.
    runs_out_on: date | None  # Or ran out. None if the budget lasts the month, or there is none.

    @property
    def query(self) -> str:
        """Narrows a list to what the limit covers."""
        limit = self.limit
        return urlencode({"team": limit.team} if limit.team else {"user": limit.user})

    @property
    def is_spent(self) -> bool:
        budget = self.limit.monthly_gpu_hours
        return budget is not None and self.gpu_hours >= budget


def standings(limits: LimitQuerySet) -> list[Standing]:
    """Teams first."""
    in_order = sorted(limits.select_related("team", "user"), key=lambda limit: str(limit).lower())
    return list(map(standing_of, in_order))


def standing_of(limit: Limit) -> Standing:
    now, today = timezone.now(), timezone.localdate()
    month, earliest = today.replace(day=1), today - DAY * PACE_DAYS
    by_day = gpu_hours_by_day(min(month, earliest), today, team=limit.team, user=limit.user)
    days = [day for day in by_day if day >= month]
    so_far = dict(zip(days, accumulate(by_day[day] for day in days), strict=True))
    # A team that began two days ago has its two days' pace, not that of a week.
    since = next((day for day, hours in by_day.items() if hours and day >= earliest), today)
    span = max(now - start_of(since), timedelta(hours=1))
    pace = sum(hours for day, hours in by_day.items() if day >= since) / span.total_seconds()
    projected = so_far[today] + pace * (start_of(next_month(today)) - now).total_seconds()
    runs_out_on = None
    if (budget := limit.monthly_gpu_hours) is not None and projected >= budget:
        runs_out_on = next((day for day, hours in so_far.items() if hours >= budget), None)
        runs_out_on = runs_out_on or timezone.localdate(
            now + timedelta(seconds=(budget - so_far[today]) / pace)
        )
    return Standing(limit, _gpus_held(limit), month, so_far[today], projected, runs_out_on)


def _gpus_held(limit: Limit) -> int:
    jobs = Job.objects.filter(Q(team=limit.team) if limit.team else Q(owner=limit.user))
    launched = jobs.filter(pk__in=Attempt.objects.launched().values("job"), opportunistic=False)
    return int(launched.started_here().aggregate(gpus=Sum("gpus", default=0))["gpus"])


def set_limit(
    whose: Team | User,
    *,
    gpus: int | None,
    monthly_gpu_hours: float | None,
    enforced: bool,
    by: str,
) -> None:
    """With neither amount, the limit is removed. Running jobs carry on either way."""
    owner: dict[str, Any] = {"team" if isinstance(whose, Team) else "user": whose}
    existing = Limit.objects.filter(**owner)
    with audit.watching(audit.Kind.LIMIT, Limit(**owner), lambda: terms_of(existing.first()), by):
        if gpus is None and monthly_gpu_hours is None:
            existing.delete()
        else:
            terms = {"gpus": gpus, "monthly_gpu_hours": monthly_gpu_hours, "enforced": enforced}
            _mark(Limit.objects.update_or_create(terms, **owner)[0])
        nudge_placement()


def terms_of(limit: Limit | None) -> str:
    terms = []
    if limit and limit.gpus is not None:
        terms.append(f"{gpus_in_words(limit.gpus)} at once")
    if limit and limit.monthly_gpu_hours is not None:
        terms.append(f"{limit.monthly_gpu_hours:,.12g} GPU-hours a month")
        terms += ["enforced"] * limit.enforced
    return ", ".join(terms) or "no limit"


def mark_spent_budgets() -> None:
    for limit in Limit.objects.filter(enforced=True):
        _mark(limit)


def _mark(limit: Limit) -> None:
    is_spent = limit.enforced and standing_of(limit).is_spent
    until = start_of(next_month(timezone.localdate())) if is_spent else None
    if until != limit.spent_until:
        Limit.objects.filter(pk=limit.pk).update(spent_until=until)
