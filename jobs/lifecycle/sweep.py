"""Repeats every nudge that the database calls for, in case the first was lost."""

from devices.models import Cluster
from jobs.lifecycle.nudges import (
    nudge_advance,
    nudge_gates,
    nudge_metrics,
    nudge_placement,
    nudge_prepare,
    nudge_tidy,
)
from jobs.models import Attempt, Job

# Of each kind of backlog, only the oldest are nudged; the next sweep takes the next.
BATCH = 200


def sweep() -> None:
    jobs = Job.objects.unfinished().started_here()
    current = Attempt.objects.filter(job__in=jobs, ended_at=None).select_related("job__cluster")
    # Launched jobs on YARN are left to `following`.
    for attempt in current.filter(job__cluster__engine=Cluster.Engine.LOCAL).exclude(
        launched_at=None
    ):
        nudge_advance(attempt.job)
    nudge_placement()
    nudge_gates()
    for cluster in Cluster.objects.all():
        for attempt in current.filter(
            prepared_at=None, job__held=False, job__cluster=cluster
        ).order_by("job")[:BATCH]:
            nudge_prepare(attempt.job)
    for cluster_id in set(jobs.exclude(started_at=None).values_list("cluster", flat=True)):
        nudge_metrics(cluster_id)
    for attempt in Attempt.objects.filter(tidied=False, ended_at__isnull=False)[:BATCH]:
        nudge_tidy(attempt)
