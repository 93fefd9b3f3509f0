"""Storing the slots of a large cluster: python -m tests.benchmarks.slots"""

# ruff: noqa: E402 (Django has to be set up first)
import os
import time

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.db import connection

from devices.models import Cluster, Device, Node
from devices.plugins.base import Card, Reading
from jobs.clusters.joining_readings import join_readings
from jobs.clusters.slots import record_slots
from jobs.engines.inventory import Slot
from jobs.engines.sources.base import HostReading

NODES, SLOTS = 1000, 8


def measure(name, step):
    start = time.process_time()
    step()
    print(f"{name}: {time.process_time() - start:.2f} s of CPU time")


def poll(cluster, holder_of):
    listed = {
        f"n{node}": [Slot(n, "a100", [str(holder_of(node * SLOTS + n))], n) for n in range(SLOTS)]
        for node in range(NODES)
    }
    return lambda: record_slots(cluster, listed, has_sources=True)


def join(cluster):
    def card(node, n):
        return Card(f"GPU-{node}-{n}", "A100", index=n, minor=n, reading=Reading(50, 4000, 60, 200))

    hosts = [
        HostReading(f"n{node}", [card(node, n) for n in range(SLOTS)]) for node in range(NODES)
    ]
    return lambda: join_readings(cluster, hosts)


def report():
    cluster = Cluster.objects.create(name="large", engine="slurm")
    Node.objects.bulk_create(Node(cluster=cluster, name=f"n{n}") for n in range(NODES))
    measure("The first poll", poll(cluster, lambda n: n))
    measure("Nothing has changed", poll(cluster, lambda n: n))
    measure("Every slot has a new holder", poll(cluster, lambda n: n + 1))
    assert Device.objects.filter(application__gt="0").count() == NODES * SLOTS
    while left := Device.objects.filter(utilization=None).count():
        measure(f"A source's answer, with {left:,} cards to prove", join(cluster))
    measure("It reads them again", join(cluster))
    assert Device.objects.filter(utilization=50).count() == NODES * SLOTS


if __name__ == "__main__":
    name = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
    try:
        report()
    finally:
        connection.creation.destroy_test_db(name, verbosity=0)
