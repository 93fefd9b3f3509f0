"""Unreachable is not failed."""

import pytest
from django.utils import timezone

from devices.models import Cluster
from devices.yarn_inventory import poll_cluster
from jobs.errors import Invalid
from jobs.lifecycle import following, states, steps
from jobs.lifecycle.submission import cancel_job, submit_job
from jobs.models import Job
from jobs.spec import parse_spec
from tests.support import free_port


@pytest.fixture
def silent(db):
    url = f"http://127.0.0.1:{free_port()}"
    return Cluster.objects.create(name="silent", engine="yarn", yarn_urls=url, webhdfs_urls=url)


@pytest.fixture
def job(silent, owner):
    job = Job.objects.create(owner=owner, cluster=silent, spec={"command": "true"}, hadoop_user="a")
    states.begin_attempt(job, 1)
    return job


def test_a_cluster_that_never_answered_takes_no_job_and_says_why(silent, owner):
    poll_cluster(silent)

    with pytest.raises(Invalid, match=r"silent has never answered\. .* cannot be reached"):
        submit_job(owner=owner, spec=parse_spec({"command": "true", "cluster": "silent"}))


def test_a_job_that_cannot_be_staged_waits_and_can_be_cancelled(job, owner):
    steps.prepare(job.pk)

    job.refresh_from_db()
    assert (job.state, bool(job.stale_since)) == ("localizing", True)
    cancel_job(job, by=owner)
    job.refresh_from_db()
    assert (job.state, job.stale_since) == ("cancelled", None)


def test_a_running_job_keeps_its_state_and_is_marked_stale(job, silent):
    now = timezone.now()
    job.attempts.update(launched_at=now, accepted_at=now, application="application_1_0001")
    states.move(job, "running")

    following.follow(silent.pk)

    job.refresh_from_db()
    assert (job.state, bool(job.stale_since), job.attempts.count()) == ("running", True, 1)
    assert "cannot be reached" in job.details
