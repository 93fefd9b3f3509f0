"""Opportunistic jobs giving way, with real processes under a real portal."""

import pytest

from tests.running_portal import HOLD, ForkedPortal
from tests.support import wait_for

CHECKPOINTING = f"""
cd "$GPUYARD_OUTPUT_DIR"
if [ -e checkpoint ]; then echo "resumed from $(cat checkpoint)"; exit "$CODE"; fi
trap 'sleep 0.5; echo "step 7" > checkpoint; exit 0' TERM
{HOLD}
"""


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    variables = {"GPUYARD_SIMULATED_GPUS": "2", "GPUYARD_LOCAL_CPUS": "4"}
    with ForkedPortal(tmp_path_factory.mktemp("preemption"), **variables) as running:
        yield running


@pytest.fixture(scope="module")
def api(portal):
    return portal.add_user("alice", "--team", "vision", "--lead")


def spare(api, command, **spec):
    job = api.submit(command, execution="opportunistic", resources={"gpus": 2}, **spec)
    api.wait_for_log(job, "holding")
    return job


def test_a_preempted_job_saves_its_work_and_resumes_without_spending_a_retry(api, portal):
    job = spare(api, CHECKPOINTING, env={"CODE": "3"}, retries=1)

    urgent = api.wait(api.submit("true", resources={"gpus": 1}), "succeeded")

    found = api.wait(job, "failed")
    reasons = [attempt["reason"] for attempt in found["attempts"]]
    assert reasons == ["preempted", "exit_code", "exit_code"]
    assert api.log(job, attempt=2) == "resumed from step 7\n"
    assert found["attempts"][0]["ended_at"] <= urgent["started_at"]
    (card, *_) = api.get("devices/").json()["results"]
    assert "Preempted" in portal.session("alice").get(f"{portal.url}/devices/{card['id']}/").text
    rows = api.get("usage/", group_by="state").json()["rows"]
    assert {row["key"] for row in rows} >= {"preempted", "failed"}


def test_a_job_that_ignores_term_is_killed_after_its_grace_period(api):
    job = spare(api, f"trap '' TERM\n{HOLD}", grace_period="1s")

    api.succeed("true", resources={"gpus": 2})

    wait_for(lambda: api.job(job)["state"] == "running")
    assert api.job(job)["attempts"][0]["tasks"][0]["exit_code"] == 137
    api.cancel(job)
    api.wait(job, "cancelled")


def test_a_job_cancelled_while_it_gives_way_does_not_come_back(api, portal):
    job = spare(api, f"trap '' TERM\n{HOLD}", grace_period="10m")
    urgent = api.submit("true", resources={"gpus": 2})
    api.wait(job, "stopping")
    told = wait_for(lambda: "made" in (text := api.job(urgent)["waiting"]) and text)
    assert told in portal.run("status", urgent, GPUYARD_TOKEN=api.token).stdout
    assert "priority 4" in portal.run("priority", urgent, 4, GPUYARD_TOKEN=api.token).stdout

    api.cancel(job)
    portal.release(job)

    assert len(api.wait(job, "cancelled")["attempts"]) == 1
    assert api.wait(urgent, "succeeded")["priority"] == 4
