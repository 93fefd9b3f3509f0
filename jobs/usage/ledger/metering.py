"""Asks each connected cluster, every few seconds, for the work that was not started here."""

import logging
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from devices.errors import Refused, Unreachable
from devices.locks import lock
from devices.models import Cluster
from jobs.clusters.backends import backend_for, inventory_of
from jobs.engines.inventory import Inventory
from jobs.models import LedgerState, Source, State
from jobs.usage.ledger.charging import UNKNOWN_OUTCOME
from jobs.usage.ledger.outside import record_applications
from jobs.usage.ledger.rollups import not_rolled_up
from jobs.usage.ledger.runs import RunLedger

# The cluster's clock is not ours.
OVERLAP = timedelta(minutes=10)

log = logging.getLogger(__name__)


def meter_cluster(cluster_id: int) -> None:
    with lock(f"meter-{cluster_id}", wait=False) as held:
        if held and (cluster := Cluster.objects.in_service().filter(pk=cluster_id).first()):
            meter(cluster)


def meter(cluster: Cluster) -> None:
    now, last = timezone.now(), cluster.applications_read_at
    try:
        backend, seen = backend_for(cluster), inventory_of(cluster) or Inventory()
        if (running := backend.running_work(seen)) is not None:
            RunLedger(cluster).record_running(running, now, estimated=not backend.history(seen))
            return
        # The first time, this takes in all that the cluster remembers.
        since = last - OVERLAP if last else datetime.fromtimestamp(0, UTC)
        record_applications(cluster, backend.outside_work(since), now)
        cluster.outside_applications.filter(ended_at__lt=since - timedelta(days=7)).delete()
    except (Unreachable, Refused) as error:
        log.warning("Cluster %s: %s", cluster, error)


def stop_metering(cluster: Cluster) -> None:
    """Whatever runs there ends when it was last seen."""
    if cluster.applications_read_at:
        record_applications(cluster, [], cluster.applications_read_at)
        growing = not_rolled_up(LedgerState.read()).filter(
            cluster_name=cluster.name, source=Source.APPLICATION, outcome=State.RUNNING
        )
        growing.update(outcome=UNKNOWN_OUTCOME, estimated=True)
