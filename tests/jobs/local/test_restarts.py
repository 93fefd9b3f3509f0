"""Jobs outlast the portal's processes, and the ledger stays right when they do not."""

import json
import os
import signal
from datetime import UTC, datetime, timedelta

import pytest

from tests.running_portal import Portal, is_alive
from tests.support import require, wait_for

ONE_GPU = {"resources": {"gpus": 1}}


@pytest.fixture(scope="module")
def portal(slow, tmp_path_factory):
    require("redis-server")
    with Portal(tmp_path_factory.mktemp("restarts"), GPUYARD_SIMULATED_GPUS="1") as running:
        yield running


@pytest.fixture(scope="module")
def ada(portal):
    return portal.add_user("ada")


def charges(portal, job):
    rows = f"Allocation.objects.filter(job={job}).values('started_at', 'ended_at', 'estimated')"
    return json.loads(portal.shell(f"import json; print(json.dumps(list({rows}), default=str))"))


def test_killing_every_service_in_mid_job_leaves_one_run_its_exit_code_and_one_charge(portal, ada):
    job = ada.hold("echo run >> ~/.cache/runs", "cat ~/.cache/runs; exit 7", **ONE_GPU)
    # As if the worker had died just before noting the launch, so that it is sent again.
    portal.shell(f"Attempt.objects.filter(job={job}).update(accepted_at=None)")
    (_supervisor, *services) = portal.services()
    for service in services:
        service.kill()
    wait_for(lambda: not any(map(is_alive, services)))

    noted = f"print(Attempt.objects.get(job={job}).accepted_at)"
    wait_for(lambda: portal.shell(noted) != "None", 90, "the launch to be repeated")
    wait_for(portal.is_healthy, 90)
    assert ada.job(job)["state"] == "running"
    portal.release(job)

    found = ada.wait(job, "failed")
    assert (found["exit_code"], len(found["attempts"])) == (7, 1)
    assert ada.log(job) == "holding\nrun\n"
    (charge,) = charges(portal, job)
    assert charge["ended_at"] and not charge["estimated"]


def stop_all_but(portal, job, number):
    """Returns the job's runner."""
    services, (runner,) = portal.services(), portal.runners(job)
    portal.stop(number)
    assert portal.process.returncode == 0
    assert services and not any(map(is_alive, services))
    assert is_alive(runner)
    return runner


def test_stopping_the_portal_stops_every_service_and_no_job(portal, ada):
    job = ada.hold(after="echo finished", **ONE_GPU)
    waiting = ada.submit("true", **ONE_GPU)
    runner = stop_all_but(portal, job, signal.SIGINT)

    portal.release(job)
    wait_for(lambda: not is_alive(runner))
    restarted_at = datetime.now(UTC)
    portal.start()
    ada.wait(job, "succeeded")
    assert ada.log(job) == "holding\nfinished\n"
    (charge,) = charges(portal, job)
    assert datetime.fromisoformat(charge["ended_at"]) < restarted_at
    assert ada.wait(waiting)["state"] == "succeeded"


def test_a_job_gone_with_its_host_is_charged_until_it_was_last_seen(portal):
    bob = portal.add_user("bob")
    job = bob.hold(**ONE_GPU)
    bob.wait(job, "running")
    task = portal.attempt_folder(job) / "tasks" / "0"
    first_seen = (task / "alive").stat().st_mtime
    wait_for(lambda: (task / "alive").stat().st_mtime > first_seen, what="the runner's heartbeat")

    runner = stop_all_but(portal, job, signal.SIGTERM)
    runner.kill()
    wait_for(lambda: not is_alive(runner))
    started_at = datetime.now(UTC) - timedelta(hours=5)
    last_seen = (started_at + timedelta(hours=1)).timestamp()
    portal.shell(f"Allocation.objects.filter(job={job}).update(started_at='{started_at}')")
    started = json.loads((task / "started.json").read_text())
    (task / "started.json").write_text(json.dumps(started | {"started_at": started_at.timestamp()}))
    os.utime(task / "alive", (last_seen, last_seen))
    portal.start()

    assert bob.wait(job, "failed")["reason"] == "lost"
    total = bob.get("usage/").json()["total"]
    assert total["gpu_hours"] == total["estimated_gpu_hours"] == pytest.approx(1, abs=0.001)
    assert [device["job"] for device in bob.get("devices/").json()["results"]] == [None]
