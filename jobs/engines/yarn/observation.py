"""What an attempt's state is, given YARN's word, the ApplicationMaster's and the runners'."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from jobs.engines.base import Failure, Grant, Observation, TaskReport, TaskResult, first_failure
from jobs.engines.yarn.appmaster.advice import Advice
from jobs.engines.yarn.appmaster.status import Cause, Container, Phase, Status
from jobs.engines.yarn.diagnostics import (
    explain_application,
    explain_back_off,
    explain_container,
    explain_kill,
    explain_master_limit,
)
from jobs.engines.yarn.hadoop import Application
from jobs.engines.yarn.metering import metered, within_life
from jobs.engines.yarn.reasons import listed

FETCHING = "Every container is granted. Its nodes are fetching the files."


@dataclass(frozen=True)
class Pending(Observation):
    """An application that lacks containers. `waiting` has only what its own state tells."""

    stage: Literal["admission", "master", "tasks"] = "tasks"
    placed: dict[int, str] = field(default_factory=dict)
    """The host of each task that has room."""
    queued: dict[int, str] = field(default_factory=dict)
    """The host of each that waits in a node's queue."""
    requested: list[int] = field(default_factory=list)
    """The tasks that it is asking the ResourceManager for."""
    advice: Advice = field(default_factory=Advice)


def is_over(application: Application | None) -> bool:
    """`application` is None once YARN has forgotten it. The status may lie, so it has no say."""
    return not application or application.is_settled


def interpret(
    application: Application | None, status: Status | None, reports: list[TaskReport]
) -> Observation:
    seen = _as_told(application, status, reports)
    if not application or application.is_hidden:
        return seen
    grants = [within_life(application, grant) for grant in seen.grants]
    return replace(seen, grants=grants, metered=metered(application, grants))


def _as_told(
    application: Application | None, status: Status | None, reports: list[TaskReport]
) -> Observation:
    over = is_over(application)
    containers = [c for c in status.containers if 0 <= c.task < len(reports)] if status else []
    # The ApplicationMaster writes every few seconds for as long as it lives.
    last_seen = status.updated_at if over and status else None
    grants = [_grant(container, last_seen) for container in containers]
    launched = {c.task: (c, g) for c, g in zip(containers, grants, strict=True) if c.runs_task}
    tasks = [
        _with_result(report, *launched[index]) if index in launched else report
        for index, report in enumerate(reports)
    ]
    failure = _failure(application, status, tasks, {i: c for i, (c, _) in launched.items()})
    if over:
        return Observation("ended", tasks, grants, failure)
    assert application
    if not status:
        return _before_master(application, tasks)
    if status.stop and status.stop.cause != Cause.FINISHED:
        return Observation("stopping", tasks, grants, failure)
    if all(task.started_at for task in tasks):
        return Observation("running", tasks, grants)
    held = [container for container in containers if not container.released_at]
    placed = {c.task: c.node for c in held if not c.queued}
    if status.phase not in (Phase.ALLOCATING, Phase.BACKING_OFF) or len(placed) == len(tasks):
        return Observation("scheduled", tasks, grants, waiting=FETCHING)
    queued = {c.task: c.node for c in held if c.queued}
    missing = [index for index in range(len(tasks)) if index not in placed | queued]
    return Pending(
        "scheduled",
        tasks,
        grants,
        waiting=_progress(status, len(placed), queued, len(tasks)),
        placed=placed,
        queued=queued,
        requested=[] if status.retry_at else missing,
        advice=status.advice,
    )


def _before_master(application: Application, tasks: list[TaskReport]) -> Observation:
    if application.master_container:
        return Observation("scheduled", tasks, waiting="Its ApplicationMaster is starting.")
    limit = explain_master_limit(application)
    return Pending("scheduled", tasks, waiting=limit, stage="admission" if limit else "master")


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
        launched=container.runs_task,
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
        if not is_over(application):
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
    # A peer can notice a kill, and fail of it, before YARN has told the ApplicationMaster.
    for index, task in enumerate(tasks) if failure and failure.reason == "exit_code" else ():
        if task.result and task.result.reason == "preempted":
            failure = Failure("preempted", task.result.message, task=index)
    # The ApplicationMaster may outlive its containers for long enough to report them lost.
    if failure and failure.reason == "lost" and application and application.state == "KILLED":
        return explain_application(application, has_started=True)
    if failure and failure.task in containers and failure.exit_code is None:
        assert failure.task is not None
        return replace(failure, details=containers[failure.task].diagnostics)
    return failure


def _progress(status: Status, placed: int, queued: dict[int, str], tasks: int) -> str:
    if status.retry_at:
        return explain_back_off(status.containers[-tasks:])
    if queued:
        who = "Its container" if tasks == 1 else f"{len(queued)} of its {tasks} containers"
        nodes = listed(sorted(set(queued.values())))
        return (
            f"{who} wait{'s' * (len(queued) == 1)} for room in the NodeManager's queue on {nodes}."
        )
    return f"YARN has granted {placed} of {tasks} containers." if placed else ""
