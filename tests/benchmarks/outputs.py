"""A job with very many outputs, and with a tenth as many: python -m tests.benchmarks.outputs

Figures are CPU time, summed over the portal's services, its runners among them.
"""

import tempfile
import time
from contextlib import suppress

import psutil

from tests.benchmarks.reporting import say, table
from tests.running_portal import Portal
from tests.support import wait_for

SIZES = (20_000, 200_000)
SHAPES = {"one folder": 10**9, "folders of 100": 100}
REST_SECONDS = 40
WRITE = """python -c '
import os
for number in range({files}):
    os.makedirs(folder := f"samples/{{number // {each}}}", exist_ok=True)
    open(f"{{folder}}/{{number}}.png", "w").close()
print("{{\\"step\\": 1, \\"loss\\": 1}}", file=open("metrics.jsonl", "w"))
'"""


def cpu_of(portal, action):
    def used():
        total = 0
        for process in (*portal.services(), *portal.runners()):
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:2])
        return total

    before = used()
    action()
    return used() - before


def measure(portal, api, files, each):
    job = api.submit(f"{WRITE.format(files=files, each=each)}\necho written; sleep 3600")
    api.wait_for_log(job, "written", timeout=600)
    wait_for(lambda: api.get(f"jobs/{job}/metrics/").json()["results"], 300)
    time.sleep(10)
    resting = cpu_of(portal, lambda: time.sleep(REST_SECONDS)) / REST_SECONDS

    def end():
        api.cancel(job)
        wait_for(lambda: api.job(job)["stored_bytes"], 300)

    ending = cpu_of(portal, end)

    def list_all():
        assert len(portal.run("outputs", job, GPUYARD_TOKEN=api.token).stdout.splitlines()) > files

    def download_one():
        portal.run("download", job, "samples/0/7.png", GPUYARD_TOKEN=api.token)

    return cpu_of(portal, list_all), ending, cpu_of(portal, download_one), resting


def main(portal):
    api, rows = portal.add_user("ana"), []
    api.succeed("true")  # The services load most of their code for the first job.
    idle = cpu_of(portal, lambda: time.sleep(REST_SECONDS)) / REST_SECONDS
    for shape, each in SHAPES.items():
        for files in SIZES:
            say(f"{files:,} in {shape}")
            *seconds, resting = measure(portal, api, files, each)
            rows.append(
                [f"{files:,} in {shape}", *(f"{s:.2f} s" for s in seconds), f"{resting:.1%}"]
            )
    head = ["Outputs", "Listing all", "Ending the job", "Downloading one", "Of a core, at rest"]
    table(head, *rows, ["No job", "", "", "", f"{idle:.1%}"])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Portal(folder) as running:
        main(running)
