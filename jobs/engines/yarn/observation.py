"""What an attempt's state is, given YARN's word, the ApplicationMaster's and the runners'."""

import time
from dataclasses import replace
from datetime import datetime

from devices.yarn import Application
from jobs.engines.base import Failure, Grant, Observation, TaskReport, TaskResult, first_failure
from jobs.engines.yarn.appmaster.status import Cause, Container, Phase, Status
from jobs.engines.yarn.diagnostics import (
    explain_application,
    explain_container,
    explain_kill,
    explain_waiting,
)


def is_over(application: Application | None, status: Status | None) -> bool:
    """`application` is None once YARN has forgotten it."""
    if status and status.phase == Phase.ENDED:
        return True
    return not application or application.is_finished


def interpret(
    application: Application | None, status: Status | None, reports: list[TaskReport]
) -> Observation:
    over = is_over(application, status)
    containers = [c for c in status.containers if 0 <= c.task < len(reports)] if status else []
    # The ApplicationMaster writes every few seconds for as long as it lives.
    last_seen = status.updated_at if over and status else None
    grants = [_grant(container, last_seen) for container in containers]
    launched = {c.task: (c, g) for c, g in zip(containers, grants, strict=True) if c.launched_at}
    tasks = [
        _with_result(report, *launched[index]) if index in launched else report
        for index, report in enumerate(reports)
    ]
    failure = _failure(application, status, tasks, {i: c for i, (c, _) in launched.items()})
    if over:
        return Observation("ended", tasks, grants, failure)
    assert application
    if not status:
        return Observation("scheduled", tasks, waiting=explain_waiting(application))
    if status.stop and status.stop.cause != Cause.FINISHED:
        return Observation("stopping", tasks, grants, failure)
    if all(task.started_at for task in tasks):
        return Observation("running", tasks, grants)
    if status.phase not in (Phase.ALLOCATING, Phase.BACKING_OFF):
        waiting = "Every container is granted. Its nodes are fetching the files."
        return Observation("scheduled", tasks, grants, waiting=waiting)
    held = {container.task for container in containers if not container.released_at}
    unplaced = [index for index in range(len(tasks)) if index not in held]
    return Observation(
        "scheduled",
        tasks,
        grants,
        waiting=_progress(status, len(held), len(tasks)),
        unplaced=unplaced,
    )


def _grant(container: Container, last_seen: datetime | None) -> Grant:
    released_at = container.released_at or last_seen
    if container.lost:
        released_at = container.last_seen_at or released_at
    return Grant(
        id=container.id,
        task=container.task,
        node=container.node,
        granted_at=container.granted_at.timestamp(),
        released_at=released_at.timestamp() if released_at else None,
        launched=bool(container.launched_at),
        estimated=container.lost or bool(last_seen and not container.released_at),
    )


def _with_result(report: TaskReport, container: Container, grant: Grant) -> TaskReport:
    """The runner's own result stands, unless there is none or YARN knows better."""
    if grant.released_at is None:
        return report
    # A runner that gets YARN's TERM cannot know why, and its command may die of the same signal.
    was_taken = container.lost or explain_kill(container)
    if report.result and not (report.result.reason and was_taken):
        return report
    reason, message = explain_container(container, has_started=bool(report.started_at))
    at = max(grant.released_at, report.started_at or 0)
    return replace(report, result=TaskResult(reason, None, at, at, message, grant.estimated))


def _failure(
    application: Application | None,
    status: Status | None,
    tasks: list[TaskReport],
    containers: dict[int, Container],
) -> Failure | None:
    stop = status and status.stop
    if not stop:
        if not is_over(application, status):
            return None
        if all(task.result and task.result.reason is None for task in tasks):
            return None
        return explain_application(application, has_started=bool(status))
    if stop.cause == Cause.REFUSED:
        return Failure("launch", "YARN refused the containers that the job asks for.", stop.message)
    # Nodes' clocks differ, so the ApplicationMaster's order of events is the one to trust.
    failure = first_failure(tasks)
    if stop.task in containers:
        assert stop.task is not None
        if not (result := tasks[stop.task].result):
            return None  # It is still saving its outputs.
        if result.failed and result.reason:
            failure = Failure(result.reason, result.message, "", stop.task, result.exit_code)
        elif not failure:
            failure = Failure("lost", "Its container did not end in good order.", task=stop.task)
    if failure and failure.task in containers and failure.exit_code is None:
        assert failure.task is not None
        return replace(failure, details=containers[failure.task].diagnostics)
    return failure


def _progress(status: Status, held: int, tasks: int) -> str:
    if status.retry_at:
        seconds = max(0, round(status.retry_at.timestamp() - time.time()))
        return (
            "Only some of its containers were granted, so it gave them back for other jobs to "
            f"use. It asks again in {seconds} s."
        )
    return f"YARN has granted {held} of {tasks} containers." if held else "Waiting for room."
