import pytest

from tests.slurm.portal import connected_portal


@pytest.fixture(scope="package")
def portal(slurm, tmp_path_factory):
    with connected_portal(slurm, tmp_path_factory.mktemp("portal")) as running:
        yield running
