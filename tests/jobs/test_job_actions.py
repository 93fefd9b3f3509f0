import pytest

from jobs.models import Job, Membership
from tests.jobs.lifecycle.stepping import fresh, prepared

pytestmark = pytest.mark.usefixtures("machine")


def patch(client, job, **changes):
    return client.patch(f"/api/v1/jobs/{job.pk}/", changes, content_type="application/json")


def test_tags_and_notes_are_edited_and_found(client, owner, teammate):
    job, _ = prepared(owner, tags=["Old"]), prepared(owner)
    client.force_login(teammate)
    assert patch(client, job, notes="x").status_code == 403
    client.force_login(owner)
    assert "command" in patch(client, job, command="other").json()

    client.post(f"/jobs/{job.pk}/notes/", {"tags": "#Paper, v2 paper", "notes": "<b>diverged"})
    edited = patch(client, job, tags=["paper", "v3"]).json()

    assert (edited["tags"], edited["notes"]) == (["paper", "v3"], "<b>diverged")
    for query, count in (({"tag": "PAPER"}, 1), ({"q": "#v3"}, 1), ({"tag": "old"}, 0)):
        assert len(client.get("/api/v1/jobs/", query).json()["results"]) == count
    assert patch(client, job, tags=[], notes="").json()["spec"].keys() == {"command", "resources"}


@pytest.mark.parametrize(("kind", "body"), [("yaml", "{~: a, b: c}"), ("json", r'{"\ud800": 1}')])
def test_an_edit_with_keys_that_are_not_text_is_refused(client, owner, kind, body):
    client.force_login(owner)
    answer = client.patch(f"/api/v1/jobs/{prepared(owner).pk}/", body, f"application/{kind}")
    assert answer.status_code == 400


def test_cancelling_many_passes_over_those_that_are_not_the_users(
    client, owner, teammate, outsider
):
    jobs = [prepared(user) for user in (owner, teammate, outsider, owner)]
    client.force_login(owner)

    data = {"action": "cancel", "job": [job.pk for job in jobs], "next": "https://example.org/"}
    page = client.post("/jobs/act/", data, follow=True)

    assert [fresh(job).state == "cancelled" for job in jobs] == [True, False, False, True]
    assert "Cancelled 2 jobs. Refused: 1." in page.text


def test_rerunning_many_makes_jobs_of_ones_own(client, owner, teammate):
    jobs = [prepared(owner, name=name) for name in "ab"]
    client.force_login(teammate)

    client.post("/jobs/act/", {"action": "rerun", "job": [job.pk for job in jobs]})

    assert [job.spec for job in Job.objects.filter(owner=teammate).order_by("id")] == [
        job.spec for job in jobs
    ]


def test_a_copy_stays_in_its_team_and_drops_a_priority_that_its_maker_may_not_set(
    client, lead, outsider
):
    job = prepared(lead, priority=5)
    Membership.objects.create(user=outsider, team=job.team)  # Their default is another team.
    client.force_login(outsider)

    again = client.post(f"/api/v1/jobs/{job.pk}/rerun/").json()

    assert (again["team"], again["priority"]) == ("vision", 0)
    assert client.get(f"/api/v1/jobs/{job.pk}/clone/").json() == again["spec"]
    assert client.get(f"/jobs/new/?clone={job.pk}").context["form"]["team"].value() == "vision"


def test_a_chain_that_is_rerun_together_follows_its_new_jobs(client, owner):
    first = prepared(owner)
    second = prepared(owner, after=first.pk, resume=first.pk, files=[f"job://{first.pk}/a:./a"])
    client.force_login(owner)

    for action in ("cancel", "rerun"):
        client.post("/jobs/act/", {"action": action, "job": [first.pk, second.pk]})

    head, tail = Job.objects.unfinished().order_by("id")
    spec = tail.parsed_spec
    assert (spec.after, spec.resume) == ([head.pk], head.pk)
    assert spec.files[0].source == f"job://{head.pk}/a"


def test_an_open_page_changes_only_what_was_typed_in_it(client, owner):
    job = prepared(owner, tags=["old", "gone"], notes="one\ntwo")
    client.force_login(owner)
    seen = {"tags_seen": "old gone", "notes_seen": "one\r\ntwo"}

    def edit(tags="old gone", notes="one\r\ntwo", **more):
        data = seen | {"tags": tags, "notes": notes} | more
        text = client.post(f"/jobs/{job.pk}/notes/", data).text
        return fresh(job).spec["tags"], fresh(job).spec["notes"], text

    patch(client, job, tags=["old", "theirs"])
    *stored, text = edit(tags="old what?", notes="mine")
    assert stored == [["old", "theirs"], "mine"] and "The tags are not saved" in text
    assert edit(tags="gone new")[:2] == (["new", "theirs"], "mine")
    _, notes, text = edit(notes="from a stale tab")
    assert notes == "mine" and "changed elsewhere" in text
    assert edit(notes="from a stale tab", replace="")[1] == "from a stale tab"
