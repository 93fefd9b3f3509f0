"""What people do to jobs. Pages, the API and the CLI all come through here."""

from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db import transaction

from jobs.errors import Invalid
from jobs.lifecycle import states
from jobs.lifecycle.admission import admit
from jobs.lifecycle.machine import Shape
from jobs.lifecycle.nudges import nudge_advance, nudge_placement
from jobs.models import Job, JobFile, State
from jobs.models.team import manages
from jobs.spec import JobSpec, parse_spec
from jobs.uploads import attach_uploads


def submit_job(*, owner: User, spec: JobSpec) -> Job:
    admission = admit(owner, spec)
    with transaction.atomic():
        job = Job.objects.create(
            owner=owner,
            team=admission.team,
            cluster=admission.cluster,
            name=spec.name or _name_from(spec.command),
            spec=spec.as_data(),
            environment_path=admission.environment.path if admission.environment else "",
            hadoop_user=admission.hadoop_user,
            gpus=spec.gpus,
            shape=Shape.of(spec).model_dump_json(exclude_defaults=True),
            opportunistic=spec.execution == "opportunistic",
            time_limit_seconds=spec.time_limit,
            grace_seconds=spec.grace_period,
            priority=spec.priority,
            waiting=states.PREPARING,
        )
        attach_uploads(job, admission.uploads)
        for file in admission.files:
            file.job = job
        JobFile.objects.bulk_create(admission.files)
        job.events.create(state=State.QUEUED, at=job.created_at)
        states.begin_attempt(job, 1)
    return job


def cancel_job(job: Job, *, by: User) -> None:
    """Does nothing to a job that has ended, or is being cancelled already."""
    if not job.can_be_cancelled_by(by):
        raise PermissionDenied("Only its owner, their team's lead or an admin can cancel a job.")
    with states.changing(job.pk) as job:
        if job.ended_at or job.cancelled_by:
            return
        job.cancelled_by = by
        job.save(update_fields=["cancelled_by"])
        attempt, cancellation = job.latest_attempt(), states.cancellation(job)
        if attempt.launched_at:
            states.move(job, State.STOPPING, **states.failure_fields(attempt, cancellation))
            nudge_advance(job)
        else:
            states.end_attempt(job, attempt, cancellation)


def set_priority(job: Job, priority: object, *, by: User) -> None:
    if not manages(by, job.team):
        raise PermissionDenied("Only a lead of its team, or an admin, can change a job's priority.")
    with states.changing(job.pk) as job:
        if not job.takes_priority:
            raise Invalid.of("priority", "Only a job that waits on this machine can be moved.")
        spec = parse_spec(job.spec | {"priority": priority})
        if spec.priority != job.priority:
            Job.objects.filter(pk=job.pk).update(priority=spec.priority, spec=spec.as_data())
            job.events.create(state=job.state, message=f"{by} set its priority to {spec.priority}.")
            nudge_placement()


def _name_from(command: str) -> str:
    """The last line, since set-up comes before the thing that a job is for."""
    line = command.splitlines()[-1].strip()
    return line if len(line) <= 60 else f"{line[:59]}…"
