"""`gpuyard import` beside a running portal: python -m tests.benchmarks.importing ROWS

TEST_DATABASE_URL names an empty PostgreSQL database to use in place of SQLite.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.running_portal import Portal

USERS, TEAMS = 200, 20
MODELS = ("NVIDIA A100", "NVIDIA H100", "NVIDIA L4")


def write_history(path, rows):
    """A year of jobs in order of time, with run times spread as in real traces."""
    chance, year = random.Random(0), timedelta(days=365)
    first = datetime.now(UTC).replace(microsecond=0) - year - timedelta(days=30)
    with path.open("w") as file:
        print("job,user,gpus,start,end,team,state,model", file=file)
        for n in range(rows):
            user, start = chance.randrange(USERS), first + year * n / rows
            end = start + timedelta(seconds=min(chance.lognormvariate(7, 2), 14 * 86400))
            state = chance.choices(["succeeded", "failed", "cancelled"], [6, 2, 2])[0]
            cells = (f"job-{n}", f"user{user}", chance.choice([1, 1, 2, 4, 8]), start, end)
            print(*cells, f"team{user % TEAMS}", state, MODELS[user % 3], sep=",", file=file)


def launch_ms(api):
    """From the request to the command's first instruction."""
    sent = time.time()
    started = float(api.succeed("echo $EPOCHREALTIME"))
    time.sleep(0.5)
    return 1000 * (started - sent)


def spread(times):
    return f"median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms of {len(times)}"


def main(rows):
    database = {"DATABASE_URL": os.environ.get("TEST_DATABASE_URL", "")}
    with tempfile.TemporaryDirectory() as folder, Portal(folder, **database) as portal:
        write_history(path := Path(folder, "history.csv"), rows)
        api = portal.add_user("user0")
        quiet, busy = [launch_ms(api) for _ in range(11)][1:], []
        began = time.perf_counter()
        command = subprocess.Popen([*portal.command, "import", path], env=portal.variables)
        while not (ended := os.wait4(command.pid, os.WNOHANG))[0]:
            busy.append(launch_ms(api))
        seconds, (_, status, usage) = time.perf_counter() - began, ended
    assert status == 0
    print(f"{rows / seconds:,.0f} rows a second, at most {usage.ru_maxrss / 1024:.0f} MiB")
    print(f"Launches before: {spread(quiet)}\nLaunches meanwhile: {spread(busy)}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
