"""The two ordinary projects, each on two nodes of a real Slurm, from the form."""

import pytest

from tests.frameworks.interrupting import (
    LAST_STEP,
    LOGGED_EVERY,
    from_the_form,
    span_of,
    steps_of_loss,
    uninterrupted,
)
from tests.frameworks.launching import PATIENCE_SECONDS
from tests.slurm.portal import connected_portal
from tests.support import wait_for

TWO_NODES = {"environment": "torch", "workers": 2, "gpus": 1, "cpus": 1, "memory": "1G"}


@pytest.fixture(scope="module")
def portal(slurm, torch_environment, tmp_path_factory):
    slurm.share(torch_environment)
    with connected_portal(slurm, tmp_path_factory.mktemp("frameworks")) as running:
        running.run("environment", "add", "torch", torch_environment)
        running.alice = running.add_user("alice", "--team", "vision")
        yield running


@pytest.mark.parametrize("project", ["trainer", "lightning"])
def test_a_project_trains_on_two_nodes_and_resumes(portal, alice, torch_environment, project):
    spec = {**TWO_NODES, "more": "placement: spread"}
    job = from_the_form(portal, project, "id -un; python train.py --slow", **spec)

    alice.wait_for_log(job, "finished step 101\n", timeout=PATIENCE_SECONDS)
    wait_for(lambda: steps_of_loss(alice, job), 60, "a curve while it runs")
    alice.cancel(job)
    tasks = alice.wait(job, "cancelled", timeout=120)["attempts"][0]["tasks"]
    resumed = from_the_form(portal, project, "python train.py", resume=job, **spec)

    assert alice.wait(resumed, timeout=PATIENCE_SECONDS)["state"] == "succeeded", alice.log(resumed)
    assert len({task["node"] for task in tasks}) == 2
    assert [alice.log(job, task).split()[0] for task in (0, 1)] == ["alice"] * 2
    first, last = span_of(alice.log(resumed))
    assert 100 <= first < last == LAST_STEP
    ends = {alice.log(resumed, task).splitlines()[-1] for task in (0, 1)}
    # The same weights, and not those of one process by itself, so they did train together.
    assert len(ends) == 1 and uninterrupted(torch_environment, project) not in ends
    wait_for(lambda: alice.get(f"jobs/{resumed}/metrics/").json()["final"], 60)
    steps = steps_of_loss(alice, resumed)
    assert steps == list(range(steps[0], LAST_STEP + 1, LOGGED_EVERY)) and steps[0] <= LOGGED_EVERY
