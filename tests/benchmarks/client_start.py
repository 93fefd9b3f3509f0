"""How long client commands take, from start to exit: python -m tests.benchmarks.client_start"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.running_portal import Portal

ROUNDS = 21
COMMANDS = (
    "--help",
    "status 1",
    "jobs",
    "logs 1",
    "run --dry-run true",
    "submit job.yaml --dry-run",
)


def cpu_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def measure(words, **options):
    start, cpu = time.perf_counter(), cpu_seconds()
    subprocess.run(words, stdout=subprocess.DEVNULL, check=True, **options)
    return 1000 * (time.perf_counter() - start), 1000 * (cpu_seconds() - cpu)


def main():
    with tempfile.TemporaryDirectory() as folder, Portal(folder) as portal:
        api = portal.add_user("benchmark")
        api.succeed("echo done")
        (project := Path(folder, "project")).mkdir()
        (project / "job.yaml").write_text("command: ls")
        options = {"env": portal.variables | {"GPUYARD_TOKEN": api.token}, "cwd": project}
        for command in COMMANDS:
            words = [Path(sys.executable).with_name("gpuyard"), *command.split()]
            wall, cpu = zip(*(measure(words, **options) for _ in range(ROUNDS)), strict=True)
            medians = f"{statistics.median(wall):4.0f} ms, {statistics.median(cpu):4.0f} ms of CPU"
            print(f"gpuyard {command:26} {medians}; quickest {min(wall):.0f} ms")
        print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} CPUs")


if __name__ == "__main__":
    main()
