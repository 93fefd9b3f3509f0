"""A ledger of every kind of line, and the slowest and plainest way to add it up."""

from collections import Counter, defaultdict
from datetime import UTC, date, datetime, timedelta

from django.utils import timezone

from jobs.models import Allocation, LedgerState, Price, Team
from jobs.models.prices import ALWAYS
from jobs.usage.ledger.imported import HistoryRow, add_history
from jobs.usage.reports.scope import COLUMNS, UNNAMED

# Every time zone's midnight is at a whole quarter of an hour.
STEP = timedelta(minutes=15)
BEGIN = datetime(2026, 9, 20, tzinfo=UTC)
NOW = BEGIN + timedelta(days=50)
OBSERVED_UNTIL = NOW - 8 * STEP
PRICES = [
    ("A100", ALWAYS, 2.5),
    ("a100", date(2026, 10, 1), 4),
    ("T4", date(2026, 10, 9), 0.25),
    ("A100", date(2026, 10, 25), 1),
]
MODELS = ["A100", "A100 MIG 1g.5gb", "T4", "L4", ""]


def span(chance):
    start = BEGIN + STEP * chance.randrange((NOW - BEGIN) // STEP)
    return start, min(NOW, start + STEP * chance.choice([0, 1, 7, 96, chance.randrange(900)]))


def fill(chance, people, lines=60):
    LedgerState.objects.update_or_create(pk=1, defaults={"observed_until": OBSERVED_UNTIL})
    Price.objects.bulk_create(Price(model=m, since=day, per_hour=n) for m, day, n in PRICES)
    teams = [None, *Team.objects.all()]
    for _ in range(lines):
        (start, end), team = span(chance), chance.choice(teams)
        source = chance.choice(["job", "job", "application", "outside"])
        user = chance.choice(people if source == "job" else [*people, None, None])
        is_open = source == "job" and (end == NOW or (NOW - end).days < 4)
        changes = sorted(chance.choices(range((end - start) // STEP + 3), k=chance.randrange(5)))
        parts = [(1, 0), (0, 1), (0, 0), (0.5, 0.25)]
        outcomes = ["succeeded", "failed", "preempted", "cancelled", "running"]
        Allocation.objects.create(
            source=source,
            key=f"{source}-{chance.randrange(12)}",
            user=user,
            user_name=user.username if user else chance.choice(["root", ""]),
            team=team,
            team_name=team.name if team else "",
            cluster_name=chance.choice(["local", "lab"]),
            model=chance.choice(MODELS),
            queue=chance.choice(["", "default"]),
            resource=chance.choice(["gpu"] * 9 + ["acme.com/npu"]),
            count=chance.choice([1, 1, 3 / 7, 8]),
            started_at=start,
            ended_at=None if is_open else end,
            outcome="running" if is_open else chance.choice(outcomes),
            estimated=chance.random() < 0.3,
            simulated=chance.random() < 0.3,
            activity=[[(start + STEP * n).timestamp(), *chance.choice(parts)] for n in changes],
        )
    add_history(
        HistoryRow(
            f"old-{n}",
            chance.choice(["gone", *(person.username for person in people)]),
            chance.choice([0, 1, 4]),
            *span(chance),
            team=chance.choice(["", "vision", "history"]),
            state=chance.choice(["", "failed", "succeeded"]),
            model=chance.choice(MODELS),
        )
        for n in range(lines // 3)
    )


def quarters():
    """Each line's every quarter of an hour: the line, the day, and its hours by measure."""
    for line in Allocation.objects.filter(resource="gpu", count__gt=0):
        at, held = line.started_at, line.count / 4
        while at < (line.ended_at or NOW):
            so_far = {m.upper(): n for m, since, n in PRICES if since <= timezone.localdate(at)}
            price = so_far.get(line.model.split(" ")[0])
            marks = [mark for mark in line.activity if mark[0] <= at.timestamp()]
            _, busy, idle = marks[-1] if marks and at < OBSERVED_UNTIL else (0, 0, 0)
            lost = held * (1 - idle) * (line.outcome in ("failed", "preempted"))
            hours = {
                "held": held,
                "busy": held * busy,
                "idle": held * idle,
                "unmeasured": held * (1 - busy - idle),
                "lost": lost,
                "wasted": held * idle + lost,
                "estimated": held * line.estimated,
                "simulated": held * line.simulated,
                "outside": held * (line.source == "outside"),
                "imported": held * (line.source == "imported"),
                "cost": held * (price or 0),
                "unpriced": held * (price is None),
            }
            yield line, timezone.localdate(at), hours
            at += STEP


def sees(viewer):
    teams = {team.pk for team in Team.objects.of(viewer)}
    is_lead = viewer.memberships.filter(is_lead=True).exists()
    return lambda line: (
        viewer.is_superuser
        or line.user_id == viewer.pk
        or line.team_id in teams
        or (is_lead and not line.team_id and line.source in ("application", "outside"))
    )


def key_of(line, day, group):
    monday = day - timedelta(days=day.weekday())
    by_time = {"day": str(day), "week": str(monday), "month": str(day)[:7], "job": line.key}
    return by_time.get(group) or getattr(line, COLUMNS[group]) or UNNAMED[group]


def naive_sum(pieces, scope, group):
    sums, is_visible = defaultdict(Counter), sees(scope.view.viewer)
    for line, day, hours in pieces:
        if scope.first <= day <= scope.last and is_visible(line):  # noqa: SIM102
            if all(key_of(line, day, name) in keys for name, keys in scope.only.items()):
                sums[key_of(line, day, group)].update(hours)
    return sums
