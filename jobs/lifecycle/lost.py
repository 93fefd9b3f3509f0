"""Jobs whose cluster does not answer: what they are charged, and giving them up.

Only an admin can know that a cluster is gone. If it comes back all the same, a job that was given
up stays ended, since its owner may have run it elsewhere. Its application is stopped, and the
estimate in the ledger gives way to what the cluster recorded.
"""

import logging
from contextlib import suppress
from datetime import datetime

from django.core.exceptions import ValidationError
from django.utils import timezone

from devices.errors import Refused, Unreachable
from devices.locks import lock
from devices.models import Cluster
from jobs.clusters.backends import backend_for, takes_jobs, traits_of
from jobs.engines.base import Failure, Observation
from jobs.lifecycle import states
from jobs.lifecycle.grants import moment, record_grants
from jobs.lifecycle.nudges import nudge_tidy
from jobs.models import Allocation, Attempt, Diagnosis, Job, Reason, State
from jobs.models.job import JobQuerySet
from jobs.people import audit
from jobs.usage.ledger import activity, charging, rollups

ADVICE = "Clone it to run it on another cluster, or rerun it once this one is back."
MARKED_LOST = "It was marked lost in gpuyard."

log = logging.getLogger(__name__)


def note_silence(jobs: JobQuerySet, *, since: datetime | None = None) -> None:
    """Have the hours of those that are stale count as estimates, until they are seen again.

    `since` is the cluster's last answer. If the portal was down too, that is long before anything
    noticed the silence.
    """
    if since and (noticed_late := jobs.filter(stale_since__gt=since)).exists():
        noticed_late.update(stale_since=since)
    stale = jobs.exclude(stale_since=None)
    if (lines := Allocation.objects.open().filter(job__in=stale, estimated=False)).exists():
        lines.update(estimated=True)


def is_out_of_sight(job: Job, attempt: Attempt) -> bool:
    """Whether it may be marked lost. `attempt` is its latest."""
    if job.ended_at or traits_of(job.cluster).built_in:
        return False
    # One that waits here, as for a limit, has had no call fail, and would be the next to go there.
    is_unanswered = job.cluster.is_silent if attempt.launched_at else job.cluster.problem
    return bool(job.stale_since or is_unanswered)


def last_seen(job: Job) -> datetime:
    return job.stale_since or job.cluster.answered_at or job.created_at


def jobs_out_of_sight(cluster: Cluster) -> list[Job]:
    """Those that wait come first, or they would take the room that the others leave in a limit."""
    current = Attempt.objects.filter(job__in=cluster.jobs.unfinished(), ended_at=None)
    attempts = list(current.select_related("job").defer("job__spec").order_by("-job"))
    for attempt in attempts:
        attempt.job.cluster = cluster
    attempts.sort(key=lambda attempt: bool(attempt.launched_at))
    return [attempt.job for attempt in attempts if is_out_of_sight(attempt.job, attempt)]


def mark_all_lost(cluster: Cluster, *, by: str) -> int:
    """Return how many. Raises ValidationError if the cluster has jobs, and all are in sight."""
    jobs, count = jobs_out_of_sight(cluster), 0
    if not jobs and cluster.jobs.unfinished().exists():
        raise ValidationError(f"{cluster} is answering, so its jobs are not lost. Cancel them.")
    for job in jobs:
        with suppress(ValidationError):  # It has just been seen.
            count += mark_lost(job, by=by)
    return count


def mark_lost(job: Job, *, by: str) -> bool:
    """Return False if it has ended already. Raises ValidationError if it is in sight."""
    with states.changing(job.pk) as job:
        if job.ended_at:
            return False
        if not is_out_of_sight(job, attempt := job.latest_attempt()):
            raise ValidationError(f"Job {job.pk} is not lost: its cluster is answering. Cancel it.")
        who = "An operator" if by == audit.COMMAND_LINE else by
        message = f"{who} marked it lost, as {job.cluster} was not answering."
        if attempt.launched_at:
            seen_at = max(last_seen(job), attempt.launched_at)
            fate = f"It was last seen at {_exactly(seen_at)}."
            charging.close(job.allocations.all(), seen_at, estimated=True)
            attempt.tasks.filter(ended_at=None, started_at__lte=seen_at).update(ended_at=seen_at)
            Attempt.objects.filter(pk=attempt.pk).update(abandoned=True)
            at = max(seen_at, job.events.latest("id").at)  # It may have been cancelled since.
        else:
            fate, at = "It was still waiting to be sent there.", timezone.now()
        failure = Failure(Reason.LOST, f"{message} {fate}")
        states.end_attempt(job, attempt, failure, at=at, is_last=True)
        if job.state == State.FAILED:  # No log can be searched, and none has to be.
            Diagnosis.objects.create(
                job=job,
                rule=Reason.LOST,
                cause=job.message,
                advice=ADVICE,
                task=0,
                attempt=attempt.number,
                lines=[],
            )
        else:  # It was being cancelled, and says that first.
            Job.objects.filter(pk=job.pk).update(details=failure.message)
        subject = f"Job {job.pk} on {job.cluster}"
        audit.record(audit.Kind.CLUSTER, subject, f"Marked lost. {fate}", by=by)
    return True


def settle_abandoned(cluster: Cluster) -> None:
    """For a cluster whose scheduler has just answered."""
    # Picked out here, or SQLite could start from every job that the cluster ever had.
    abandoned = Attempt.objects.filter(abandoned=True).select_related("job").order_by()
    has_files = takes_jobs(cluster)
    for attempt in (each for each in abandoned if each.job.cluster_id == cluster.pk):
        # Its holder may still be posting the application.
        with lock(f"job-{attempt.job_id}", wait=False) as held:
            if not held:
                continue
            is_unreadable = not takes_jobs(cluster)
            try:
                if has_files:
                    _stop_and_settle(cluster, attempt)
                    continue
            except Unreachable:
                has_files = False  # Or each of the others would wait for it too.
            except Refused as error:
                log.warning("The folder of job %s cannot be read: %s", attempt.job_id, error)
                is_unreadable = True
            with suppress(Unreachable, Refused):  # Without its files, a grace period saves nothing.
                was_running = backend_for(cluster).kill(attempt.handle, MARKED_LOST)
                if is_unreadable and not was_running:  # The estimate stands.
                    Attempt.objects.filter(pk=attempt.pk).update(abandoned=False)


def _stop_and_settle(cluster: Cluster, attempt: Attempt) -> None:
    engine = backend_for(cluster).engine(attempt.job.run_as)
    if not attempt.application:
        # The answer to its submission may have been the first that was lost.
        if not (posted := engine.find(attempt.folder, attempt.tasks.count())):
            Attempt.objects.filter(pk=attempt.pk).update(abandoned=False)
            return
        attempt.application = posted.application
        attempt.save(update_fields=["application"])
    handle = attempt.handle
    observation = engine.observe(handle)
    if observation.phase != "ended":
        return engine.stop(handle, attempt.job.grace_seconds)
    with states.changing(attempt.job_id) as job:
        # Tidied anew, for the outputs and curves that it has written since.
        Attempt.objects.filter(pk=attempt.pk).update(abandoned=False, tidied=False)
        nudge_tidy(attempt.pk)
        # One whose id we did not know may have been charged as an outside application.
        is_charged = cluster.outside_applications.filter(application=attempt.application).exists()
        if not is_charged:
            _charge_as_recorded(job, attempt, observation)
        if ends := [task.result.ended_at for task in observation.tasks if task.result]:
            has_finished = all(task.result and not task.result.reason for task in observation.tasks)
            how = "finished at" if has_finished else "ran until"
            news = (
                f"{cluster} has answered since. The job {how} {_exactly(moment(max(ends)))}, "
                "and what it saved is kept."
            )
            Job.objects.filter(pk=job.pk).update(details=f"{job.details}\n{news}".strip())


def _charge_as_recorded(job: Job, attempt: Attempt, observation: Observation) -> None:
    lines = Allocation.objects.filter(task__attempt=attempt)
    rollups.take_back(lines)
    released = [grant.id for grant in observation.grants if grant.released_at]
    for line in lines.filter(grant__in=released, estimated=True):
        assert line.ended_at
        line.activity = activity.mark(line.activity, line.ended_at, activity.UNMEASURED)
        line.ended_at = None
        line.save(update_fields=["activity", "ended_at"])
    record_grants(job, list(attempt.tasks.all()), observation, {})
    charging.close(lines, attempt.ended_at or timezone.now(), estimated=True)
    lines.update(outcome=job.state)


def _exactly(at: datetime) -> str:
    return f"{timezone.localtime(at):%Y-%m-%d %H:%M:%S %Z}"
