"""Taking a cluster out of use. Each step is harmless to repeat, or raises ValidationError."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import ProtectedError
from django.template.defaultfilters import pluralize
from django.utils import timezone

from devices.models import Cluster
from devices.models.hardware import GONE
from jobs.clusters.polling import writing_nodes
from jobs.clusters.saving import WAY_OUT, record
from jobs.usage.ledger.availability import keep_places
from jobs.usage.ledger.metering import stop_metering


def retire_cluster(cluster: Cluster, *, by: str) -> None:
    """A job that is submitted in the same instant fails when it is prepared, and says why."""
    with writing_nodes(cluster), transaction.atomic():
        row = Cluster.objects.in_service().filter(pk=cluster.pk)
        if not row.update(retired_at=timezone.now(), is_default=False, problem=""):
            return
        if count := cluster.jobs.unfinished().count():
            jobs = f"{count} job{pluralize(count, ' has,s have')} not ended"
            raise ValidationError(f"On {cluster}, {jobs}. {WAY_OUT}")
        # That takes them off the board and out of capacity, until a poll lists them again.
        cluster.nodes.update(**GONE | {"devices_problem": ""})
        cluster.refresh_from_db()
        stop_metering(cluster)
        record(cluster, "in use → retired", by=by)


@transaction.atomic
def restore_cluster(cluster: Cluster, *, by: str) -> None:
    if Cluster.objects.filter(pk=cluster.pk).exclude(retired_at=None).update(retired_at=None):
        record(cluster, "retired → in use", by=by)


@transaction.atomic
def remove_cluster(cluster: Cluster, *, by: str) -> None:
    stop_metering(cluster)
    keep_places(cluster.nodes.all())
    try:
        cluster.delete()
    except ProtectedError:
        raise ValidationError(
            f"{cluster} has had jobs, whose pages and usage name it. Retire it instead."
        ) from None
    record(cluster, "Removed", by=by)
