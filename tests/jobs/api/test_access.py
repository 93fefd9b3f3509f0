"""Each route, for each kind of person."""

import pytest
from django.test import Client

from jobs.models import Job

JOB_ROUTES = ["", "log/", "log/search/?q=loss", "outputs/", "outputs/model.pt"]
SITE_ROUTES = ["jobs/", "nodes/", "devices/", "usage/", "usage/?format=csv"]


@pytest.fixture
def person(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize(
    ("person", "read", "cancel"),
    [
        ("owner", 200, 200),
        ("teammate", 200, 403),
        ("lead", 200, 200),
        ("outsider", 404, 404),
        ("admin", 200, 200),
    ],
    indirect=["person"],
)
def test_who_may_read_and_who_may_cancel_a_job(api_as, job, folder, person, read, cancel):
    (folder / "outputs/model.pt").write_text("weights")
    api, address = api_as(person), f"/api/v1/jobs/{job.pk}/"
    assert {route: api.get(address + route).status_code for route in JOB_ROUTES} == (
        dict.fromkeys(JOB_ROUTES, read)
    )
    assert {api.get(f"/api/v1/{route}").status_code for route in SITE_ROUTES} == {200}
    assert len(api.get("/api/v1/jobs/").json()["results"]) == (read == 200)
    assert api.post(f"{address}cancel/").status_code == cancel
    assert (Job.objects.get().state == "cancelled") == (cancel == 200)


@pytest.mark.parametrize("route", JOB_ROUTES)
def test_a_hidden_job_looks_like_one_that_does_not_exist(api_as, outsider, job, route):
    api = api_as(outsider)
    hidden, absent = (api.get(f"/api/v1/jobs/{pk}/{route}") for pk in (job.pk, 10**30))
    assert (hidden.status_code, hidden.json()) == (absent.status_code, absent.json())


def test_a_job_without_a_team_is_hidden_from_others_without_one(api_as, submit, owner, teammate):
    for user in (owner, teammate):
        user.memberships.all().delete()
    address = f"/api/v1/jobs/{submit().pk}/"
    assert [api_as(user).get(address).status_code for user in (owner, teammate)] == [200, 404]


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer " + "0" * 64}])
def test_every_route_needs_a_valid_token(job, headers):
    client = Client(headers=headers)
    reads = [*SITE_ROUTES, *(f"jobs/{job.pk}/{route}" for route in JOB_ROUTES)]
    responses = [client.get(f"/api/v1/{route}") for route in reads]
    responses += [
        client.post(f"/api/v1/{r}") for r in ("jobs/", "files/", f"jobs/{job.pk}/cancel/")
    ]
    assert {(r.status_code, *r.json()) for r in responses} == {(401, "detail")}


def test_a_browser_session_reads_but_needs_a_csrf_token_to_act(owner, job):
    browser = Client(enforce_csrf_checks=True)
    browser.force_login(owner)
    assert browser.get("/api/v1/jobs/").status_code == 200
    assert browser.post(f"/api/v1/jobs/{job.pk}/cancel/").status_code == 403
