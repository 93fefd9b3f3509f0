"""Every test here runs once on each engine, through a real portal."""

import pytest

from tests.running_portal import Portal
from tests.support import require
from tests.yarn.portal import connected_portal


@pytest.fixture(scope="package", params=["local", pytest.param("yarn", marks=pytest.mark.yarn)])
def engine_name(request):
    return request.param


@pytest.fixture(scope="package")
def api(engine_name, request, tmp_path_factory):
    require("redis-server")
    folder = tmp_path_factory.mktemp(engine_name)
    if engine_name == "yarn":
        portal = connected_portal(request.getfixturevalue("sandbox"), folder)
    else:
        portal = Portal(folder, GPUYARD_SIMULATED_GPUS="8", GPUYARD_LOCAL_CPUS="16")
    with portal as running:
        running.shell("from devices.models import *; Cluster.objects.update(allows_secrets=True)")
        yield running.add_user("alice", "--team", "vision")
