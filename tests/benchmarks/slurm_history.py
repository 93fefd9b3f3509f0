"""A busy Slurm's history, into the database: python -m tests.benchmarks.slurm_history [JOBS]

It runs on SQLite, or in a database of its own on the PostgreSQL server in TEST_DATABASE_URL.
"""

# ruff: noqa: E402 (Django has to be set up first)
import os
import random
import resource
import sys
import time
from datetime import UTC, datetime
from unittest.mock import patch

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import setup_test_environment
from django.utils import timezone

from devices.models import Cluster
from jobs.clusters.backends import backend_for, inventory_of
from jobs.clusters.polling import poll_cluster
from jobs.engines.runs import Run
from jobs.engines.slurm.gate import Gate, Output
from jobs.models import Allocation
from jobs.usage.ledger.history_windows import progress_of, read_history
from jobs.usage.ledger.run_ledger import RunLedger
from tests.benchmarks.reporting import ms, table, verdict
from tests.benchmarks.yarn_poll import other_writer
from tests.slurm.replay import NOW, large

NODES, USERS, SECONDS, TARGET = 1000, 200, 89 * 86400, 5000
PAGES = ("/usage/", "/usage/details/", "/usage/waits/")


class Sacct:
    """Every job holds GPUs, and they end at an even pace. Its own time is not counted."""

    def __init__(self, jobs):
        self.jobs, self.calls, self.cpu, self.wall = jobs, 0, 0, 0

    def __call__(self, *commands, seconds=0):
        if commands[0][0] != "sacct":
            return [Output(command[0], 1, b"", "") for command in commands]
        (argv,), cpu, wall = commands, time.process_time(), time.perf_counter()
        separator = next(each for each in argv if "delimiter" in each).partition("=")[2]
        times = (datetime.fromisoformat(argv[argv.index(flag) + 1]) for flag in ("-S", "-E"))
        first, last = ((NOW - t.replace(tzinfo=UTC).timestamp()) / SECONDS for t in times)
        numbers = range(
            min(int(first * self.jobs) + 1, self.jobs) - 1, int(last * self.jobs) - 1, -1
        )
        rows = (separator.join(self.row(n)) for n in numbers if n >= 0)
        content = "".join(f"{row}{separator}\n" for row in rows).encode()
        self.calls += 1
        self.cpu += time.process_time() - cpu
        self.wall += time.perf_counter() - wall
        return [Output("sacct", 0, content, "")]

    def row(self, n):
        chance = random.Random(n)
        number, end = 10_000_000 - n, NOW - int(n * SECONDS / self.jobs)
        start = end - int(min(chance.lognormvariate(7, 2), 14 * 86400))
        submit, user = start - n % 1000, chance.randrange(USERS)
        state = chance.choices(["COMPLETED", "FAILED", "CANCELLED by 1"], [6, 2, 2])[0]
        tres = f"billing=8,cpu=8,gres/gpu={chance.choice([1, 1, 2, 4, 8])},mem=64000M,node=1"
        label = f"{number // 100}_{n % 100}" if n % 1000 < 300 else number
        whose = (f"user{user}", f"lab{user % 20}", "main", state)
        where = (tres, tres, f"gpu{chance.randrange(NODES) + 1:04}", f"train-{n}")
        return map(str, (number, label, *whose, submit, submit, start, end, *where))


def load(cluster, jobs):
    sacct, rows, seen = Sacct(jobs), [], inventory_of(cluster)
    with patch.object(Gate, "run", sacct), other_writer() as waited:
        cpu, wall = time.process_time(), time.perf_counter()
        while not progress_of(cluster).is_done:
            read_history(RunLedger(cluster), backend_for(cluster).history(seen), 7, at_once=False)
            assert not progress_of(cluster).problem
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            rows.append((f"{progress_of(cluster).percent}%", f"{peak} MiB"))
        cpu, wall = time.process_time() - cpu - sacct.cpu, time.perf_counter() - wall - sacct.wall
        longest = ms(waited.value) if waited else ""
    assert (count := Allocation.objects.count()) == jobs, count
    table(("Read", "Peak memory"), *rows[:: len(rows) // 5 + 1], rows[-1])
    table(
        ("Jobs a second", "Of CPU time", "Calls", "Another writer waited", f"{TARGET:,} or more"),
        (
            f"{jobs / wall:,.0f}",
            f"{jobs / cpu:,.0f}",
            sacct.calls,
            longest,
            verdict(jobs / wall >= TARGET),
        ),
    )


def cpu_time(name, action):
    cpu = time.process_time()
    action()
    return name, ms(time.process_time() - cpu)


def report(jobs):
    replay = large(NODES, NODES * 8)
    cluster = Cluster.objects.create(name="lab", engine="slurm", config={"login": "local"})
    with replay.answering():
        poll_cluster(cluster)
    cluster.refresh_from_db()
    load(cluster, jobs)
    (client := Client()).force_login(User.objects.create_user("admin", is_superuser=True))
    client.get(PAGES[0])
    rows = [cpu_time(page, lambda page=page: client.get(page)) for page in PAGES]
    rows.append(cpu_time("/api/v1/usage/demand/", lambda: client.get("/api/v1/usage/demand/")))
    at = datetime.fromtimestamp(NOW, UTC)
    runs = [Run(str(n), f"user{n % USERS}", {"a100": 1}, started_at=at) for n in range(NODES * 8)]
    for name in ("8,000 running jobs are seen first", "And again"):
        rows.append(cpu_time(name, lambda: RunLedger(cluster).record_running(runs, timezone.now())))
    table(("What", "CPU time"), *rows)


if __name__ == "__main__":
    setup_test_environment()
    name = connection.settings_dict["NAME"]
    if connection.vendor == "postgresql":
        connection.settings_dict["TEST"]["NAME"] = "gpuyard_benchmark"
    connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
    try:
        report(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    finally:
        connection.creation.destroy_test_db(name, verbosity=0)
