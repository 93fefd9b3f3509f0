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
IDLE_SECONDS = 40
REST_SECONDS = 450  # Long enough to hold one full search for metrics.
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


def start(api, files, each):
    job = api.submit(f"{WRITE.format(files=files, each=each)}\necho written; sleep 3600")
    api.wait_for_log(job, "written", timeout=600)
    wait_for(lambda: api.get(f"jobs/{job}/metrics/").json()["results"], 300)
    return job


def measure(portal, api, job, files):
    def end():
        api.cancel(job)
        wait_for(lambda: api.job(job)["stored_bytes"], 300)

    def list_all():
        assert len(portal.run("outputs", job, GPUYARD_TOKEN=api.token).stdout.splitlines()) > files

    def download_one():
        portal.run("download", job, "samples/0/7.png", GPUYARD_TOKEN=api.token)

    return [f"{cpu_of(portal, action):.2f} s" for action in (end, list_all, download_one)]


def main(portal):
    def share_of_core(seconds):
        return cpu_of(portal, lambda: time.sleep(seconds)) / seconds

    api, rows = portal.add_user("ana"), []
    api.succeed("true")  # The services load most of their code for the first job.
    idle = share_of_core(IDLE_SECONDS)
    for files in SIZES:
        say(f"{files:,} outputs")
        jobs = {shape: start(api, files, each) for shape, each in SHAPES.items()}
        if files == SIZES[-1]:
            added = (share_of_core(REST_SECONDS) - idle) / len(jobs)
        rows += [[f"{files:,} in {s}", *measure(portal, api, j, files)] for s, j in jobs.items()]
    table(["Outputs", "Ending the job", "Listing all", "Downloading one"], *rows)
    print(f"\nAt rest each large job adds {added:.1%} of a core to the idle portal's {idle:.1%}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Portal(folder) as running:
        main(running)
