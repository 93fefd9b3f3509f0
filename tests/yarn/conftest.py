import pytest

from tests.yarn.portal import connected_portal


@pytest.fixture(scope="package")
def portal(sandbox, tmp_path_factory):
    with connected_portal(sandbox, tmp_path_factory.mktemp("portal")) as running:
        yield running


@pytest.fixture(scope="package")
def signed_in_lead(portal):
    return portal.add_user("alice", "--team", "vision", "--lead")


@pytest.fixture
def alice(signed_in_lead):
    """A test that fails leaves no job behind to fail the next."""
    yield signed_in_lead
    for job in signed_in_lead.get("jobs/").json()["results"]:
        if not job["ended_at"]:
            signed_in_lead.cancel(job["id"])
