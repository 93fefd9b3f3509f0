"""Real PyTorch, Lightning and Transformers on CPUs, under a real portal."""

import os
from pathlib import Path

import pytest

from tests.running_portal import ForkedPortal
from tests.support import unavailable
from tests.yarn.portal import connected_portal, ending_jobs


@pytest.fixture(scope="session")
def torch_environment():
    """The one that .ci/run makes, unless TORCH_ENVIRONMENT names another."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("TORCH_ENVIRONMENT") or cache / "gpuyard-torch")
    if not (folder / "bin" / "torchrun").exists():
        unavailable(f"{folder} has no PyTorch")
    return folder


@pytest.fixture(scope="package", params=["local", pytest.param("yarn", marks=pytest.mark.yarn)])
def hadoop(request, torch_environment):
    """The sandbox to run on, or None for this machine."""
    return request.getfixturevalue("sandbox") if request.param == "yarn" else None


@pytest.fixture(scope="package")
def portal(hadoop, torch_environment, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frameworks")
    machine = {"GPUYARD_SIMULATED_GPUS": "4", "GPUYARD_LOCAL_CPUS": "8"}
    with connected_portal(hadoop, folder) if hadoop else ForkedPortal(folder, **machine) as running:
        running.run("environment", "add", "torch", torch_environment)
        running.alice = running.add_user("alice", "--team", "vision")
        yield running


@pytest.fixture
def alice(portal):
    yield from ending_jobs(portal.alice)
