"""Reading and storing 500 exporters, of which 25 hang: python -m tests.benchmarks.exporters"""

# ruff: noqa: E402 (Django has to be set up first)
import asyncio
import gzip
import multiprocessing
import os
import resource
import time

import django

os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
django.setup()

from django.db import connection

from devices.models import Cluster, Device
from jobs.clusters.asking import ask_all
from tests.exporters import dcgm, page

HOSTS, CARDS, EVERY = 500, 8, 20
# With these, a card has as many series as dcgm-exporter gives by default.
UNUSED = {f"OTHER_{n}": 1 for n in range(16)} | {"ROW_REMAP_FAILURE": 0}
LABELS = {"pci_bus_id": "00000000:53:00.0", "DCGM_FI_DRIVER_VERSION": "580.105.08"}


def page_of(host):
    work = {"namespace": "vision", "pod": f"train-{host}", "container": "main"}
    cards = (dcgm(f"gpu{host}", n, 90, 4000, UNUSED, **LABELS, **work) for n in range(CARDS))
    return b"HTTP/1.0 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(page(*cards), 1)


def serve(ports):
    """In a process of its own, so that its time is not counted."""
    pages = [page_of(host) for host in range(HOSTS)]

    async def answer(reader, writer):
        host = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
        if host % EVERY == EVERY - 1:
            await reader.read()
        else:
            writer.write(pages[host])
        writer.close()

    async def main():
        server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=HOSTS)
        ports.put(server.sockets[0].getsockname()[1])
        await asyncio.sleep(120)

    asyncio.run(main())


def report(port):
    config = {"exporters": f"127.0.0.1:{port}/[0-{HOSTS - 1}]"}
    cluster = Cluster.objects.create(name="large", engine="watched", config=config)
    for name in ("The first reading", "The second", "The third"):
        wall, cpu = time.monotonic(), time.process_time()
        answers = ask_all(cluster)
        wall, cpu = time.monotonic() - wall, time.process_time() - cpu
        print(f"{name}: {wall:.1f} s, and {cpu:.1f} s of CPU time")
        assert sum(bool(each.problem) for each in answers.values()) == HOSTS // EVERY
        assert Device.objects.filter(utilization=90).count() == (HOSTS - HOSTS // EVERY) * CARDS
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MiB")


if __name__ == "__main__":
    ports = multiprocessing.Queue()
    multiprocessing.Process(target=serve, args=[ports], daemon=True).start()
    name = connection.settings_dict["NAME"]
    connection.creation.create_test_db(verbosity=0, autoclobber=True, serialize=False)
    try:
        report(ports.get())
    finally:
        connection.creation.destroy_test_db(name, verbosity=0)
