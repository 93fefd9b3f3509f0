"""A year's usage report, on made-up jobs: python -m tests.benchmarks.usage [JOBS ...]

It runs on SQLite, or in a database of its own on the PostgreSQL server in TEST_DATABASE_URL.
"""

# ruff: noqa: E402 (Django has to be set up first)
import math
import os
import random
import statistics
import sys
import time
from datetime import timedelta
from itertools import islice

import django
import psutil

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.db import connection
from django.test import Client
from django.utils import timezone

from jobs.models import Allocation, Books, Price
from jobs.usage.ledger import HistoryRow, add_history
from jobs.usage.scope import GROUPS
from tests.conftest import person

USERS, TEAMS = 200, 20
RUNNING_JOBS, GPUS_EACH = 500, 8
POOLS = [(cluster, f"GPU {cluster}{n}") for cluster in "ABC" for n in (1, 2)]
YEAR = timedelta(days=365)
ROUNDS = 7


def finished_jobs(chance, count, now):
    """Anyone may use any model on any day, which makes more rollups than real habits do."""
    for number in range(count):
        start = now - YEAR + YEAR * number / count
        seconds = min(chance.lognormvariate(math.log(1800), 2.2), 30 * 86400)
        cluster, model = chance.choice(POOLS)
        yield HistoryRow(
            f"job-{number}",
            f"user-{chance.randrange(USERS)}",
            chance.choice([1, 1, 1, 2, 4, 8]),
            start,
            min(now, start + timedelta(seconds=seconds)),
            state=chance.choices(["succeeded", "failed", "cancelled"], [62, 15, 23])[0],
            model=model,
            cluster=cluster,
        )


def running_jobs(chance, users, now):
    for number in range(RUNNING_JOBS):
        user, (cluster, model) = chance.choice(users), chance.choice(POOLS)
        team = user.memberships.get().team
        start = now - timedelta(days=chance.expovariate(1 / 3))
        for _ in range(GPUS_EACH):
            yield Allocation(
                key=f"job-{number}",
                user=user,
                user_name=user.username,
                team=team,
                team_name=team.name,
                cluster_name=cluster,
                model=model,
                resource="gpu",
                started_at=start,
                activity=[[int(start.timestamp()), 0, 1], [int(start.timestamp()) + 60, 1, 0]],
            )


def fill(count):
    chance, now = random.Random(0), timezone.now()
    users = [person(f"user-{n}", f"team-{n % TEAMS}") for n in range(USERS)]
    admin = person("admin", admin=True)
    Books.objects.update_or_create(pk=1, defaults={"observed_until": now})
    Price.objects.bulk_create(Price(model=model, per_hour=2) for _, model in POOLS)
    Allocation.objects.bulk_create(running_jobs(chance, users, now))
    rows = finished_jobs(chance, count, now)
    batches = iter(lambda: list(islice(rows, 500)), [])
    costs = [timed(add_history, batch) for batch in batches]
    wall, cpu = map(sum, zip(*costs, strict=True))
    print(f"Added {count / wall:,.0f} rows a second, or {count / cpu:,.0f} a second of CPU time")
    if connection.vendor == "postgresql":  # As autovacuum would have, over a year.
        connection.cursor().execute("VACUUM ANALYZE")
    return admin, users[0]


def cpu_seconds():
    """PostgreSQL's process for this connection counts too, if it runs on this machine."""
    seconds = time.process_time()
    if connection.vendor == "postgresql":
        seconds += sum(psutil.Process(connection.connection.info.backend_pid).cpu_times()[:4])
    return seconds


def timed(action, *arguments):
    cpu, wall = cpu_seconds(), time.perf_counter()
    action(*arguments)
    return time.perf_counter() - wall, cpu_seconds() - cpu


def measure(viewer, path, **query):
    client, today = Client(SERVER_NAME="localhost"), timezone.localdate()
    client.force_login(viewer)

    def ask():
        days = {"from": today - YEAR + timedelta(days=1), "to": today}
        assert client.get(path, days | query).status_code == 200

    wall, cpu = zip(*(timed(ask) for _ in range(ROUNDS)), strict=True)
    return f"{statistics.median(wall) * 1000:.0f} ({statistics.median(cpu) * 1000:.0f})"


def report(viewers):
    print("Milliseconds of wall time (and CPU time), as an admin and as a member")
    for group in GROUPS:
        print(group, *(measure(v, "/api/v1/usage/", group_by=group) for v in viewers), sep="\t")
    team = f"/usage/teams/{viewers[1].memberships.get().team_id}/"
    for path in ("/usage/", team, "/usage/details/"):
        print(path, *(measure(viewer, path) for viewer in viewers), sep="\t")


if __name__ == "__main__":
    name = connection.settings_dict["NAME"]
    if connection.vendor == "postgresql":
        connection.settings_dict["TEST"]["NAME"] = "gpuyard_benchmark"
    for count in map(int, sys.argv[1:] or [100_000, 1_000_000]):
        print(f"\n{count:,} jobs on {connection.display_name}")
        connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
        try:
            report(fill(count))
        finally:
            connection.creation.destroy_test_db(name, verbosity=0)
