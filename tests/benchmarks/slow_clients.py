"""Pages beside slow transfers, on a real portal: python -m tests.benchmarks.slow_clients [COUNT]

With TEST_DATABASE_URL, the portal's database is on that PostgreSQL server.
"""

import http.client
import os
import socket
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import psycopg

from tests.benchmarks.reporting import ms, p95, say, table, verdict
from tests.portal.servers import new_database
from tests.running_portal import Portal
from tests.support import wait_for

PAGES = ("/healthz", "/", "/jobs/", "/jobs/1/", "/devices/", "/api/v1/jobs/")
ROUNDS = 10
TARGET_SECONDS, GIVE_UP_SECONDS = 1, 10
BYTES_A_SECOND, TICKS_A_SECOND = 20_000, 2
UPLOAD_BYTES, OUTPUT_BYTES = 16 << 20, 5 << 30
OUTPUT = "jobs/1/outputs/weights"
FORM = b'--b\r\nContent-Disposition: form-data; name="file"; filename="data"\r\n\r\n'
SIGN_IN = """
from django.test import Client
(client := Client()).force_login(User.objects.create(username="grace", is_superuser=True))
print(client.cookies["gpuyard_session"].value)
"""


class Site:
    def __init__(self, portal):
        self.portal, self.ada = portal, portal.add_user("ada")
        self.cookie = f"gpuyard_session={portal.shell(SIGN_IN)}"
        self.ada.succeed(f"truncate -s {OUTPUT_BYTES} weights")
        (self.web,) = portal.service("gunicorn").children()

    def begin(self, method, route, *headers, body=b""):
        client = socket.create_connection(("127.0.0.1", self.portal.port))
        lines = [f"{method} /api/v1/{route} HTTP/1.1", "Host: localhost", *headers]
        lines.append(f"Authorization: Bearer {self.ada.token}")
        client.sendall("\r\n".join([*lines, "", ""]).encode() + body)
        return client

    def downloads(self, count):
        return [self.begin("GET", OUTPUT) for _ in range(count)]

    def uploads(self, count):
        """As many in pieces as one person may have, and the rest as forms."""
        length, clients = f"Content-Length: {UPLOAD_BYTES}", []
        for _ in range(min(count, 10)):
            file = {"name": "data", "size": UPLOAD_BYTES}
            partial = self.ada.request("POST", "files/partial/", json=file).json()["id"]
            clients.append(self.begin("PATCH", f"files/partial/{partial}/?offset=0", length))
        kind = "Content-Type: multipart/form-data; boundary=b"
        rest = range(count - len(clients))
        return clients + [self.begin("POST", "files/", length, kind, body=FORM) for _ in rest]

    def cpu_seconds(self):
        return sum(self.web.cpu_times()[:2])

    def time_pages(self):
        """For each page, its seconds, and the CPU seconds that the web process spent meanwhile.

        The second hardly depends on what else the machine does. Ends at one that is not answered.
        """
        times = []
        for page in PAGES * ROUNDS:
            start, cpu = time.monotonic(), self.cpu_seconds()
            client = http.client.HTTPConnection("127.0.0.1", self.portal.port, GIVE_UP_SECONDS)
            with closing(client):
                try:
                    client.request("GET", page, headers={"Cookie": self.cookie})
                    response = client.getresponse()
                except TimeoutError:
                    return [*times, (GIVE_UP_SECONDS, self.cpu_seconds() - cpu)]
                assert response.read() and response.status == 200, (page, response.status)
            times.append((time.monotonic() - start, self.cpu_seconds() - cpu))
        return times

    def database_connections(self):
        if (url := self.portal.variables["DATABASE_URL"]).startswith("sqlite"):
            return sum(file.path.endswith("-wal") for file in self.web.open_files())
        with psycopg.connect(url) as database:  # It counts the workers' too.
            query = "SELECT count(*) - 1 FROM pg_stat_activity WHERE datname = current_database()"
            return database.execute(query).fetchone()[0]


@contextmanager
def trickling(downloads, uploads):
    """Moves a little on each, and fails if the portal ends or refuses one."""
    done, size, faults = threading.Event(), BYTES_A_SECOND // TICKS_A_SECOND, []

    def move():
        while not done.wait(1 / TICKS_A_SECOND):
            for client in (*downloads, *uploads):
                try:
                    if client in uploads:
                        client.send(bytes(size), socket.MSG_DONTWAIT)
                    got = client.recv(size, socket.MSG_DONTWAIT)
                except BlockingIOError:
                    continue
                except OSError as error:
                    got = f"HTTP/1.1 {error}".encode()
                if not got or (got.startswith(b"HTTP/") and got[9:12] != b"200"):
                    faults.append(got[:100])

    with ExitStack() as stack:
        for client in (*downloads, *uploads):
            stack.enter_context(client)
        (mover := threading.Thread(target=move)).start()
        stack.callback(mover.join)
        stack.callback(done.set)
        yield
    assert not faults, faults[0]


def beside(site, name, downloads=0, uploads=0):
    say(name)
    with trickling(site.downloads(downloads), set(site.uploads(uploads))):
        at_first = site.time_pages()  # While the portal is still taking them all on.
        cpu, times = site.cpu_seconds(), site.time_pages()
        cpu = (site.cpu_seconds() - cpu) / len(times)
        memory = f"{site.web.memory_info().rss >> 20} MiB"
        used = (f"{cpu * 1000:.1f} ms", memory, site.web.num_fds(), site.database_connections())
    wait_for(lambda: site.web.num_fds() < 100, 120, "the transfers to end")
    times, cpu_times = zip(*at_first, *times, strict=True)
    waits = map(ms, (p95(times), max(times), max(cpu_times)))
    return name, *waits, *used, verdict(max(times) < TARGET_SECONDS)


def at_full_speed(site):
    def download():
        with site.ada.request("GET", OUTPUT, stream=True) as response:
            assert sum(map(len, response.iter_content(1 << 20))) == OUTPUT_BYTES
        return OUTPUT_BYTES

    def upload():
        piece, pieces = os.urandom(UPLOAD_BYTES), 64
        file = {"name": "data", "size": UPLOAD_BYTES * pieces}
        partial = site.ada.request("POST", "files/partial/", json=file).json()["id"]
        for offset in range(0, file["size"], UPLOAD_BYTES):
            route = f"files/partial/{partial}/?offset={offset}"
            state = site.ada.request("PATCH", route, data=piece).json()
        assert state["uri"]
        return file["size"]

    def peak_mib():
        status = Path(f"/proc/{site.web.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) >> 10

    for name, transfer in {"A download of 5 GiB": download, "An upload of 1 GiB": upload}.items():
        start, cpu, peak = time.monotonic(), site.cpu_seconds(), peak_mib()
        gib = transfer() / 2**30
        speed = f"{gib * 1024 / (time.monotonic() - start):,.0f} MiB/s"
        yield name, speed, f"{(site.cpu_seconds() - cpu) / gib:.1f} s", f"{peak_mib() - peak} MiB"


def main(count=200):
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        database = stack.enter_context(new_database(folder))
        site = Site(stack.enter_context(Portal(folder, DATABASE_URL=database)))
        site.time_pages()
        rows = [beside(site, "None")]
        table(
            ("At full speed", "Rate", "CPU for each GiB", "Peak memory grew by"),
            *at_full_speed(site),
        )
        rows.append(beside(site, f"{count} downloads", downloads=count))
        rows.append(beside(site, f"{count} uploads", uploads=count))
        rows.append(beside(site, f"{count} of each", downloads=count, uploads=count))
    used = ("CPU for each page", "Memory", "Open files", "Database connections")
    waits = ("p95", "Slowest", "Most CPU during one")
    table(("Slow transfers", *waits, *used, "Within 1 s"), *rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
