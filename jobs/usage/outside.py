"""Charges YARN applications that were not started here, from the growth of their GPU-seconds."""

import logging
from datetime import UTC, datetime, timedelta

from django.db import transaction
from django.utils import timezone

from devices.errors import Refused, Unreachable
from devices.models import Cluster, Device
from devices.yarn import Application
from jobs.models import Allocation, Attempt, OutsideApplication, Source, State
from jobs.spec import GPU
from jobs.usage import ledger
from jobs.usage.aliases import charged_to

# One line of the ledger grows for this long before the next begins.
LINE_LENGTH = timedelta(hours=1)
# The ResourceManager's clock is not ours.
OVERLAP = timedelta(minutes=10)
OUTCOMES = {"SUCCEEDED": State.SUCCEEDED, "KILLED": State.CANCELLED}

log = logging.getLogger(__name__)


def meter(cluster: Cluster) -> None:
    """The first time, this takes in all that the ResourceManager remembers."""
    now, last = timezone.now(), cluster.applications_read_at
    since = last - OVERLAP if last else datetime.fromtimestamp(0, UTC)
    try:
        yarn = cluster.resource_manager()
        # In this order, so that one that ends in between is in both lists rather than neither.
        applications = yarn.running_applications() + yarn.finished_applications(since)
    except (Unreachable, Refused) as error:
        log.warning("Cluster %s: %s", cluster, error)
        return
    record_applications(cluster, applications, now)
    cluster.outside_applications.filter(ended_at__lt=since - timedelta(days=7)).delete()
    Cluster.objects.filter(pk=cluster.pk).update(applications_read_at=now)


def record_applications(cluster: Cluster, applications: list[Application], now: datetime) -> None:
    """`applications` has all that are unfinished; one that is missing has been forgotten."""
    listed = {application.id: application for application in applications}
    with_gpus = [app for app in listed.values() if app.gpus or app.gpu_seconds]
    for application in _not_ours(cluster, with_gpus):
        _charge(cluster, application, now)
    for forgotten in cluster.outside_applications.filter(ended_at=None):
        if forgotten.application not in listed:
            _close(forgotten, forgotten.charged_until, ledger.UNKNOWN_OUTCOME)


def _not_ours(cluster: Cluster, applications: list[Application]) -> list[Application]:
    attempts = Attempt.objects.filter(job__cluster=cluster)
    # An attempt's id reaches the database a moment after YARN has it.
    unnamed = attempts.filter(job__ended_at=None, ended_at=None, application="").values("job")
    tags = {f"gpuyard-job-{row['job']}" for row in unnamed}
    ids = [application.id for application in applications]
    ours = set(attempts.filter(application__in=ids).values_list("application", flat=True))
    return [app for app in applications if app.id not in ours and tags.isdisjoint(app.tags)]


@transaction.atomic
def _charge(cluster: Cluster, application: Application, now: datetime) -> None:
    started_at = application.launched_at or application.submitted_at or now
    row, is_new = OutsideApplication.objects.get_or_create(
        cluster=cluster,
        application=application.id,
        defaults={"gpus": 0, "started_at": started_at, "charged_until": started_at},
    )
    # The ledger outlives a cluster that is removed and connected again.
    for line in Allocation.objects.filter(key=application.id) if is_new else ():
        assert line.ended_at
        row.charged_gpu_seconds += round(
            line.count * (line.ended_at - line.started_at).total_seconds()
        )
        row.charged_until = max(row.charged_until, line.ended_at)
    if row.ended_at and application.is_finished:
        return
    row.name = application.name.replace("\0", "")[:200]
    row.user_name, row.queue = application.user[:150], application.queue[:200]
    row.gpus, row.ended_at = application.gpus, None
    until = max(application.finished_at or now, row.charged_until + timedelta(milliseconds=1))
    if (seconds := application.gpu_seconds - row.charged_gpu_seconds) > 0:
        _extend(row, seconds, until)
        row.charged_gpu_seconds = application.gpu_seconds
    row.charged_until = until
    row.save()
    if application.is_finished:
        _close(row, until, OUTCOMES.get(application.final_status, State.FAILED))


def _extend(row: OutsideApplication, gpu_seconds: float, until: datetime) -> None:
    lines = Allocation.objects.filter(key=row.application, cluster_name=row.cluster.name)
    line = lines.filter(started_at__gt=until - LINE_LENGTH).order_by("started_at").last()
    if line and line.ended_at:
        gpu_seconds += line.count * (line.ended_at - line.started_at).total_seconds()
        count = gpu_seconds / (until - line.started_at).total_seconds()
        ledger.amend(Allocation.objects.filter(pk=line.pk), ended_at=until, count=count)
    else:
        line = _new_line(row)
        line.ended_at, line.count = until, gpu_seconds / (until - line.started_at).total_seconds()
        line.save()


def _new_line(row: OutsideApplication) -> Allocation:
    cluster = row.cluster
    gpus = Device.objects.filter(node__cluster=cluster, resource=GPU).order_by()
    held = gpus.filter(application=row.application)
    models = list((held if held.exists() else gpus).values_list("model", flat=True).distinct())
    return Allocation(
        source=Source.APPLICATION,
        key=row.application,
        application=row.application,
        job_name=row.name,
        queue=row.queue,
        cluster_name=cluster.name,
        resource=GPU,
        model=models[0] if len(models) == 1 else "",
        started_at=row.charged_until,
        estimated=True,
        simulated=cluster.has_simulated_devices,
        **charged_to(row.user_name, cluster),
    )


def _close(row: OutsideApplication, at: datetime, outcome: str) -> None:
    OutsideApplication.objects.filter(pk=row.pk).update(ended_at=at, gpus=0)
    lines = Allocation.objects.filter(key=row.application, cluster_name=row.cluster.name)
    ledger.amend(lines, outcome=outcome)
