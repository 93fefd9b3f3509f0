"""From submission to a job's first instruction, through the portal and by bare `sbatch`."""

import statistics
import tempfile
import time
from pathlib import Path

from tests.benchmarks.reporting import ms, p95, table, verdict
from tests.running_portal import Portal
from tests.slurm.portal import connected_portal
from tests.slurm.sandbox import Sandbox
from tests.support import wait_for

JOBS = 20
STAMP = "date +%s.%N"
MOST_MORE_SECONDS = 1


def by_sbatch(slurm):
    """Timed inside the sandbox, so that entering it does not count."""
    submit = f"{STAMP}; sbatch -Q --gpus=1 -o stamp --wrap '{STAMP}'"
    wait = "until [ -s stamp ]; do sleep 0.05; done; cat stamp; rm stamp"
    submitted, started = slurm.run("alice", "sh", "-c", f"{submit}; {wait}").stdout.split()
    return float(started) - float(submitted)


def by_portal(api):
    submitted = time.time()
    job = api.submit(STAMP, resources={"gpus": 1})
    time.sleep(2)  # Asking would slow it down.
    api.wait(job, "succeeded")
    return float(wait_for(lambda: api.log(job))) - submitted


def measure(submit):
    """Slurm schedules once a second, so submissions are spread evenly over the second."""
    seconds = []
    for number in range(JOBS):
        time.sleep(1 + (number / JOBS - time.time()) % 1)
        seconds.append(submit())
    return seconds


def main():
    with (
        tempfile.TemporaryDirectory() as folder,
        Sandbox(Path(folder, "slurm")) as slurm,
        connected_portal(slurm, Path(folder, "portal"), kind=Portal) as portal,
    ):
        api = portal.add_user("alice")
        first = by_portal(api)
        bare, ours = measure(lambda: by_sbatch(slurm)), measure(lambda: by_portal(api))
    more = statistics.median(ours) - statistics.median(bare)
    table(
        ["Submitted by", "Median", "p95"],
        ["`sbatch`", ms(statistics.median(bare)), ms(p95(bare))],
        ["The API, over ssh and sudo", ms(statistics.median(ours)), ms(p95(ours))],
    )
    print(f"\nThe portal adds {ms(more)}: {verdict(more <= MOST_MORE_SECONDS)}.")
    print(f"A person's first job ever took {ms(first)}.")


if __name__ == "__main__":
    main()
