"""Endings that a healthy sandbox cannot be made to produce, and states too brief to catch there."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from jobs.engines.base import TaskReport, TaskResult
from jobs.engines.yarn.appmaster.status import Cause, Container, Phase, Status, Stop
from jobs.engines.yarn.hadoop.applications import parse_application
from jobs.engines.yarn.observation import interpret


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def application(state, final_status, diagnostics=""):
    names = {"id": "a", "user": "u", "name": "n", "applicationType": "gpuyard", "queue": "q"}
    return parse_application(
        names | {"state": state, "finalStatus": final_status, "diagnostics": diagnostics}
    )


def container(task, exit_status, diagnostics=""):
    return Container(
        f"c{task}",
        task,
        "node",
        "node:1",
        at(10),
        at(11),
        at(50),
        at(49),
        False,
        exit_status,
        diagnostics,
    )


def ended(stop, *containers):
    return Status(Phase.ENDED, at(51), 1, None, stop, containers)


def report(reason, exit_code, exited_at):
    return TaskReport(12, result=TaskResult(reason, exit_code, exited_at, exited_at))


def test_an_application_that_finished_as_failed_is_a_failure():
    seen = interpret(application("FINISHED", "FAILED", "Its own words."), None, [TaskReport()])

    assert (seen.phase, seen.failure.details) == ("ended", "Its own words.")


def test_a_kill_is_named_although_the_master_saw_its_container_go_first():
    status = ended(Stop(Cause.FAILED, 0, ""), container(0, 143))

    seen = interpret(application("KILLED", "KILLED", "For a demo."), status, [TaskReport(12)])

    assert ("from outside gpuyard" in seen.failure.message, seen.failure.details) == (
        True,
        "For a demo.",
    )


def test_preemption_outranks_the_exit_code_that_its_signal_caused():
    status = ended(Stop(Cause.FAILED, 0, ""), container(0, -102, "Container preempted"))

    failure = interpret(None, status, [report("exit_code", 143, 49)]).failure

    assert (failure.reason, failure.details) == ("preempted", "Container preempted")


def test_a_kill_for_memory_is_known_though_the_node_gave_the_runners_exit_code():
    kill = "Container [pid=7,containerID=c0] is running 9B beyond the 'PHYSICAL' memory limit."

    def reason(diagnostics):
        status = ended(Stop(Cause.FAILED, 0, ""), container(0, 1, diagnostics))
        return interpret(None, status, [report("exit_code", 143, 49)]).failure.reason

    assert reason(f"{kill}\nException from container-launch.") == "out_of_memory"
    assert reason(f"Exception from container-launch.\nstderr: {kill}") == "exit_code"


def test_the_first_failure_is_the_masters_whatever_the_nodes_clocks_say():
    status = ended(Stop(Cause.FAILED, 1, ""), container(0, 1), container(1, 1))

    seen = interpret(None, status, [report("exit_code", 9, 20), report("exit_code", 7, 40)])

    assert (seen.failure.task, seen.failure.exit_code) == (1, 7)


def test_a_peer_that_fails_of_a_preemption_does_not_fail_the_job():
    status = ended(Stop(Cause.FAILED, 0, ""), container(0, 1), container(1, -108))

    seen = interpret(None, status, [report("exit_code", 1, 49), TaskReport(12)])

    assert (seen.failure.reason, seen.failure.task) == ("preempted", 1)


def test_a_container_that_a_full_queue_turned_away_is_no_preemption():
    turned_away = replace(container(0, -108, "Opportunistic container queue is full."), unused=True)
    status = Status(Phase.BACKING_OFF, at(51), 1, at(60), None, (turned_away,))

    seen = interpret(application("RUNNING", "UNDEFINED"), status, [TaskReport()])

    assert (seen.phase, seen.failure, seen.tasks[0].result) == ("scheduled", None, None)
    assert "opportunistic-containers-max-queue-length" in seen.waiting


def test_a_gang_that_backs_off_says_why():
    given_back = replace(container(0, None), launched_at=None, unused=True)
    status = Status(Phase.BACKING_OFF, at(51), 1, at(60), None, (given_back,))

    seen = interpret(application("RUNNING", "UNDEFINED"), status, [TaskReport()] * 2)

    assert seen.phase == "scheduled"
    assert "gave them back for other jobs" in seen.waiting


def test_containers_of_tasks_that_do_not_exist_are_ignored():
    status = ended(
        Stop(Cause.FINISHED, None, ""), container(0, 0), container(5, 0), container(-1, 0)
    )

    assert [grant.task for grant in interpret(None, status, [report(None, 0, 49)]).grants] == [0]


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("ApplicationMaster for attempt appattempt_1_0001_000001 timed out", "lost"),
        ("AM Container for appattempt_1_0001_000001 exited with  exitCode: -100", "lost"),
        ("AM Container for appattempt_1_0001_000001 exited with  exitCode: -1000", "launch"),
    ],
)
def test_a_master_that_never_started_is_tried_again_only_if_yarn_lost_it(words, reason):
    seen = interpret(application("FAILED", "FAILED", words), None, [TaskReport()])

    assert seen.failure.reason == reason
