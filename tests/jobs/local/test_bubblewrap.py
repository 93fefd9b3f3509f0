import os
import subprocess
import sys

import pytest

from tests.support import ROOT, require

TRIAL = """
from pathlib import Path
from jobs.engines.local.bubblewrap import Unconfined, find_confinement
try:
    find_confinement(Path("/nowhere"), 65534)
except Unconfined as why:
    print(why)
"""


@pytest.mark.skipif(os.geteuid() != 0, reason="only root has the capability to give up")
def test_bubblewrap_that_may_not_run_is_reported_in_its_own_words():
    require("bwrap", "setpriv")
    as_in_a_container = ["setpriv", "--bounding-set=-sys_admin", "--inh-caps=-sys_admin"]
    command = [*as_in_a_container, sys.executable, "-c", TRIAL]
    why = subprocess.check_output(command, cwd=ROOT, text=True)
    assert why.startswith("bubblewrap cannot run here: bwrap: ")
