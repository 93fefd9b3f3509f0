"""A real portal whose default cluster is the sandbox."""

import shutil
from contextlib import contextmanager

from tests.prepared import prepared_state
from tests.running_portal import Portal
from tests.support import require


@contextmanager
def connected_portal(slurm, folder, *options):
    """It reaches the cluster `slurm` by ssh, and people run there under their own names."""
    require("redis-server")
    portal = Portal(folder)
    portal.folder.mkdir(exist_ok=True)
    shutil.copytree(prepared_state(), portal.home)
    slurm.admit(portal.home)
    portal.run(
        "cluster", "add", "slurm", "--default", "--no-trial", *slurm.connecting_options, *options
    )
    with portal:
        yield portal
