"""Full polls of a replayed cluster: python -m tests.benchmarks.yarn_poll [APPLICATIONS ...]

It runs on SQLite, or in a database of its own on the PostgreSQL server in TEST_DATABASE_URL.
"""

# ruff: noqa: E402 (Django has to be set up first)
import multiprocessing
import os
import resource
import sqlite3
import sys
import time
from contextlib import contextmanager
from datetime import timedelta

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.db import connection
from django.utils import timezone

from devices.models import Cluster, Device, Node
from jobs.clusters import rounds
from jobs.clusters.polling import NODE_POLL, poll_cluster
from jobs.usage.ledger.metering import meter
from tests.benchmarks.yarn_replay import GPUS_A_NODE, HANGING_EVERY, replay
from tests.benchmarks.yarn_writes import rows_written
from tests.clusters import yarn_cluster

NODES = 500
HANGING = NODES // HANGING_EVERY
READING_SECONDS = 0.5


def keep_writing(path, longest):
    database = sqlite3.connect(path, timeout=30, isolation_level=None)
    while multiprocessing.parent_process().is_alive():
        start = time.perf_counter()
        database.execute("BEGIN IMMEDIATE")
        longest.value = max(longest.value, time.perf_counter() - start)
        database.execute("COMMIT")
        time.sleep(0.02)


@contextmanager
def other_writer():
    """Yield the longest that another process has waited for SQLite's one turn at writing."""
    if connection.vendor != "sqlite":
        yield None
        return
    context = multiprocessing.get_context("spawn")  # SQLite's locks do not survive a fork.
    longest = context.Value("d", lock=False)
    writer = context.Process(target=keep_writing, args=(connection.settings_dict["NAME"], longest))
    writer.start()
    try:
        while not longest.value:
            time.sleep(0.1)
        yield longest
    finally:
        writer.terminate()
        writer.join()


def measure(name, server, waited, *, nodes_are_due=True):
    """What the workers' two tasks do, one after the other, until every node is accounted for."""
    shift = -NODE_POLL if nodes_are_due else timedelta(days=1)  # However long the poll takes.
    Node.objects.update(devices_asked_at=timezone.now() + shift)
    if waited:
        waited.value = 0
    with rows_written() as rows:
        began, cpu, start = timezone.now(), time.process_time(), time.perf_counter()
        cluster = Cluster.objects.get()
        readings = rounds.begin(cluster, poll_cluster(cluster))
        meter(cluster)
        worker = time.perf_counter() - start
        if readings:
            readings.reported.wait()
        wall, cpu = time.perf_counter() - start, time.process_time() - cpu
        read = Device.objects.filter(read_at__gte=began).count()
        assert read == nodes_are_due * (NODES - HANGING) * GPUS_A_NODE, read
        assert Node.objects.exclude(devices_problem="").count() == HANGING
        assert Cluster.objects.get().applications_read_at >= began
        if readings:
            readings.join()
    print(f"{name}: {wall:.1f} s, of which {worker:.1f} s in a worker; {cpu:.1f} s of CPU time")
    print("  Requests:", listed(server.call("take_requests")))
    print("  Rows written:", listed(rows))
    if waited:
        print(f"  Another writer waited at most {1000 * waited.value:.0f} ms")


def listed(counts):
    return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))


def report(applications):
    with replay(NODES, applications, READING_SECONDS) as server, other_writer() as waited:
        yarn_cluster("replay", yarn_urls=server.url)
        measure("First poll", server, waited)
        if connection.vendor == "postgresql":  # As autovacuum would, within a minute.
            connection.cursor().execute("ANALYZE")
        measure("Nothing has changed, and no node is due", server, waited, nodes_are_due=False)
        server.call("advance")
        measure("Every GPU has a new reading, and every charge has grown", server, waited)
        server.call("advance", replaced=applications // 20, unhealthy=NODES // 100)
        measure("Besides, 5% of applications are replaced and 1% of nodes ill", server, waited)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    name = connection.settings_dict["NAME"]
    if connection.vendor == "postgresql":
        connection.settings_dict["TEST"]["NAME"] = "gpuyard_benchmark"
    for count in map(int, sys.argv[1:] or [2_000, 20_000]):
        size = f"{NODES} nodes, of which {HANGING} hang, and {count:,} applications"
        print(f"\n{size}, on {connection.display_name}")
        connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
        try:
            report(count)
        finally:
            connection.creation.destroy_test_db(name, verbosity=0)
