"""A real portal whose default cluster is the sandbox, and the engine by itself."""

import shutil
from contextlib import contextmanager

from jobs.engines import ssh
from jobs.engines.slurm.config import SlurmConfig
from jobs.engines.slurm.engine import SlurmEngine
from jobs.engines.slurm.facts import Facts
from jobs.engines.slurm.gate import Gate
from jobs.localization.cache import Cache
from tests.prepared import prepared_state
from tests.running_portal import ForkedPortal
from tests.support import require


@contextmanager
def connected_portal(slurm, folder, *options, kind=ForkedPortal):
    """It reaches the cluster `slurm` by ssh, and people run there under their own names."""
    require("redis-server")
    portal = kind(folder)
    portal.folder.mkdir(exist_ok=True)
    shutil.copytree(prepared_state(), portal.home)
    slurm.admit(portal.home)
    portal.run(
        "cluster", "add", "slurm", "--default", "--no-trial", *slurm.connecting_options, *options
    )
    with portal:
        yield portal


def engine_on(slurm, home, account="alice", **settings):
    """As a portal with that state folder would make it."""
    slurm.admit(home)
    config = SlurmConfig(**{"login": slurm.address, "run_as": "sudo", **settings})
    gate = Gate(config, ssh.Client(home / "keys" / "ssh"), account)
    return SlurmEngine(gate, Cache(home / "cache"), Facts)
