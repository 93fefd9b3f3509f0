import pytest

from tests.yarn.portal import connected_portal


@pytest.fixture(scope="package")
def portal(sandbox, tmp_path_factory):
    with connected_portal(sandbox, tmp_path_factory.mktemp("portal")) as running:
        yield running


@pytest.fixture(scope="package")
def alice(portal):
    return portal.add_user("alice", "--team", "vision", "--lead")
