"""One pass over a cluster's jobs. The cluster's answers are stand-ins."""

import time

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from devices.errors import Unreachable
from jobs.engines.base import Metered, Observation, TaskReport
from jobs.engines.yarn.backend import YarnBackend
from jobs.lifecycle import following
from jobs.models import Job
from jobs.results.metrics import reading
from tests.jobs.clusters.conftest import seen_running, waiting

STILL_WAITING = Observation("scheduled", [TaskReport()], waiting="It is in line.")


@pytest.fixture
def sent_there(gone, owner):
    def make():
        job = waiting(gone, owner)
        at = job.created_at
        job.attempts.update(launched_at=at, accepted_at=at, application=f"application_1_{job.pk}")
        Job.objects.filter(pk=job.pk).update(state="scheduled")
        return job

    return make


@pytest.fixture
def follow(gone, monkeypatch):
    def once(see):
        monkeypatch.setattr(YarnBackend, "observe", lambda _, all: ((h, see(h)) for h in all))
        with CaptureQueriesContext(connection) as queries:
            following.follow(gone.pk)
        return len(queries)

    return once


def test_jobs_that_only_wait_cost_no_queries_of_their_own(sent_there, follow):
    sent_there()
    for_one = follow(lambda _: STILL_WAITING)
    for _ in range(5):
        sent_there()

    assert follow(lambda _: STILL_WAITING) == for_one
    assert set(Job.objects.values_list("waiting", flat=True)) == {"It is in line."}


def test_a_job_is_recorded_before_the_next_is_waited_for(sent_there, follow):
    first, _, states_seen = sent_there(), sent_there(), []

    def see(handle):
        states_seen.append(Job.objects.get(pk=first.pk).state)
        return seen_running(first)

    follow(see)

    assert states_seen == ["scheduled", "running"]


def test_a_sweep_that_is_slow_to_send_does_not_fill_a_pass(sent_there, follow, monkeypatch):
    jobs, tried = [sent_there() for _ in range(3)], []
    for job in jobs:
        job.attempts.update(accepted_at=None)
    monkeypatch.setattr(following, "SENDING_SECONDS", 0)
    monkeypatch.setattr(following.steps, "advance", lambda job, seen: tried.append(job))

    follow(lambda _: STILL_WAITING)

    assert tried == [jobs[0].pk]


def test_one_silent_account_does_not_keep_others_curves_from_being_read(
    gone, sent_there, monkeypatch
):
    tried = []
    for account in ("hangs", "hangs", "fine", "hangs", "hangs", "fine"):
        Job.objects.filter(pk=sent_there().pk).update(state="running", run_as=account)

    def read(job):
        tried.append(job.run_as)
        if job.run_as == "hangs":
            raise Unreachable

    monkeypatch.setattr(reading, "read_metrics", read)
    reading.follow_metrics(gone.pk)

    assert sorted(tried) == ["fine", "fine", "hangs"]


def test_a_job_that_waits_is_no_longer_stale_once_it_is_seen(sent_there, follow):
    job = sent_there()
    follow(lambda _: Unreachable("Its files are out of reach."))
    assert Job.objects.get(pk=job.pk).stale_since

    follow(lambda _: STILL_WAITING)

    assert not Job.objects.get(pk=job.pk).stale_since


def test_a_job_that_only_says_that_it_waits_is_charged_what_the_cluster_counts(sent_there, follow):
    job, now = sent_there(), time.time()
    counted = Metered(now - 3600, now, {"gpu": 7200}, slack_seconds=10)

    follow(lambda _: Observation("scheduled", [TaskReport()], metered=counted))

    assert job.allocations.get().count == pytest.approx(2)


def test_a_job_that_waits_is_cancelled_once_its_owner_is_deactivated(sent_there, follow, owner):
    job = sent_there()
    type(owner).objects.filter(pk=owner.pk).update(is_active=False)

    follow(lambda _: STILL_WAITING)

    assert Job.objects.get(pk=job.pk).state == "stopping"
