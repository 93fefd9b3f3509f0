"""A real portal whose default cluster is the sandbox."""

from contextlib import contextmanager

from devices.yarn import GPU, ResourceManager
from tests.running_portal import Portal
from tests.support import require, wait_for

PATIENCE_SECONDS = 8
SMALL = {"cpus": 1, "memory": "256M"}


@contextmanager
def connected_portal(sandbox, folder):
    require("redis-server")
    portal = Portal(folder)
    portal.folder.mkdir(exist_ok=True)
    portal.run(
        *("cluster", "add", "sandbox", "--default", "--simulated-devices", "--no-trial"),
        *("--yarn", sandbox.resource_manager_url, "--webhdfs", sandbox.webhdfs_url),
        *("--patience", PATIENCE_SECONDS, "--memory-mib", 256),
    )
    with portal:
        yield portal


def yarn_of(sandbox, user="yarn"):
    return ResourceManager(sandbox.resource_manager_url, user)


def await_empty_cluster(sandbox):
    def is_empty():
        return not any(node.containers or node.used.get(GPU) for node in yarn_of(sandbox).nodes())

    wait_for(is_empty, 90, "every container to end")
