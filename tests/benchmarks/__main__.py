"""Print the tables of docs/performance.md: python -m tests.benchmarks [PART ...]"""

import os
import platform
import sqlite3
import subprocess
import sys
import time

from tests.benchmarks.reporting import say
from tests.support import ROOT

PARTS = ("peers", "pages", "live_logs", "growth", "slow_clients")


def main(parts):
    if unknown := set(parts) - set(PARTS):
        return f"There is no part {unknown.pop()}. Choose from: {', '.join(PARTS)}."
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{os.cpu_count()} CPUs, {versions}, load {os.getloadavg()[0]:.1f}", flush=True)
    failed = []
    for part in parts or PARTS:
        start = time.monotonic()
        print(f"\n## {part}", flush=True)
        if subprocess.run([sys.executable, "-m", f"tests.benchmarks.{part}"], cwd=ROOT).returncode:
            failed.append(part)
        say(f"That took {time.monotonic() - start:.0f} s")
    return f"Could not be measured: {', '.join(failed)}" if failed else None


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
