import os

import pytest

from tests.slurm.sandbox import Sandbox
from tests.slurm.sandbox.cluster import missing_programs
from tests.support import unavailable


@pytest.fixture(scope="session")
def slurm(tmp_path_factory):
    if folder := os.environ.get("SANDBOX_SLURM"):
        yield Sandbox.attach(folder)
        return
    if missing := missing_programs():
        unavailable(missing)
    if os.geteuid() != 0:
        unavailable("the Slurm sandbox needs root")
    with Sandbox(tmp_path_factory.mktemp("slurm")) as running:
        yield running
