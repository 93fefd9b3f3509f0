"""Finding out whether tasks can be confined, where root is in less usual circumstances."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, require

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="these are about a portal run by root")
ONE_JOB = """
import sys
from pathlib import Path
from jobs.engines.base import Launch, TaskLaunch
from jobs.engines.local.bubblewrap import Unconfined, find_confinement
from jobs.engines.local.engine import LocalEngine
from jobs.localization.unpacking import Limits

home = Path(sys.argv[1])
try:
    engine = LocalEngine(home, find_confinement(home, 65534))
except Unconfined as why:
    sys.exit(str(why))
task = TaskLaunch("worker", 0, "exit 3", cpus=1, memory_mib=100)
launch = Launch("1", 1, 1, "name", "ada", 1, tasks=[task], limits=Limits(1, 1))
engine.prepare(launch)
handle = engine.start(launch)
engine.wait_for_end(handle, 0)
print(engine.observe(handle).failure.exit_code)
"""


def run_one_job(home, *wrapper, installed_in=ROOT):
    require("bwrap", "setpriv")
    command = [*wrapper, sys.executable, "-c", ONE_JOB, home]
    return subprocess.run(command, cwd=installed_in, capture_output=True, text=True, timeout=120)


def test_bubblewrap_that_may_not_run_is_reported_in_its_own_words(tmp_path):
    as_in_a_container = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    done = run_one_job(tmp_path, *as_in_a_container)
    assert done.stderr.startswith("bubblewrap cannot run here: bwrap: ")


def test_tasks_run_though_only_root_can_read_the_installed_code(tmp_path):
    installed = shutil.copytree(ROOT / "jobs", tmp_path / "jobs")
    for path in (installed, *installed.rglob("*")):
        path.chmod(0o700)
    done = run_one_job(tmp_path / "state", installed_in=tmp_path)
    assert done.stdout == "3\n", done.stderr
