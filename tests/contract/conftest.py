"""Every test here runs once on each engine, through a real portal."""

import os

import pytest

from tests.running_portal import ForkedPortal
from tests.slurm.portal import connected_portal as slurm_portal
from tests.toy.running import toy_portal
from tests.yarn.portal import connected_portal
from tests.yarn.sandbox.realm import missing_for_kerberos

ON_YARN = {"yarn": "sandbox", "secured": "secured_sandbox"}
ENGINES = [
    "local",
    pytest.param("toy", marks=pytest.mark.slow),
    pytest.param("slurm", marks=pytest.mark.slurm),
    pytest.param("secured", marks=[pytest.mark.yarn, pytest.mark.secured]),
]
# There is time for both kinds of cluster only when a version or a scheduler is being tried.
if missing_for_kerberos() or {"SANDBOX_HADOOP", "SANDBOX_SCHEDULER"} & set(os.environ):
    ENGINES.append(pytest.param("yarn", marks=pytest.mark.yarn))


@pytest.fixture(scope="package", params=ENGINES)
def kind(request):
    return request.param


@pytest.fixture(scope="package")
def hadoop(request, kind):
    """The sandbox to run on, if any."""
    return request.getfixturevalue(ON_YARN[kind]) if kind in ON_YARN else None


@pytest.fixture(scope="package")
def api(request, kind, hadoop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contract")
    if hadoop:
        portal = connected_portal(hadoop, folder)
    elif kind == "slurm":
        portal = slurm_portal(request.getfixturevalue("slurm"), folder)
    elif kind == "toy":
        portal = toy_portal(folder)
    else:
        portal = ForkedPortal(folder, GPUYARD_SIMULATED_GPUS="8", GPUYARD_LOCAL_CPUS="16")
    with portal as running:
        if hadoop and not hadoop.shape.secure:
            running.run("cluster", "add", "sandbox", "--allow-secrets", "--no-trial")
        yield running.add_user("alice", "--team", "vision")
