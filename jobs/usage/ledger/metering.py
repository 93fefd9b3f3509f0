"""Asks each connected cluster, every few seconds, for the work that was not started here."""

import logging
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from devices.errors import Refused, Unreachable
from devices.locks import lock
from devices.models import Cluster
from jobs.clusters import work_lists
from jobs.clusters.backends import backend_for, inventory_of, last_poll
from jobs.clusters.polling import writing_nodes
from jobs.engines.inventory import Inventory
from jobs.models import LedgerState, Source, State
from jobs.usage.ledger.charging import UNKNOWN_OUTCOME
from jobs.usage.ledger.history_windows import Progress, progress_of, read_history
from jobs.usage.ledger.outside import record_applications
from jobs.usage.ledger.past import read_past
from jobs.usage.ledger.rollups import not_rolled_up
from jobs.usage.ledger.run_ledger import RunLedger

# The cluster's clock is not ours.
OVERLAP = timedelta(minutes=10)

TURN_SECONDS = 7

log = logging.getLogger(__name__)


def meter_cluster(cluster_id: int) -> None:
    with lock(f"meter-{cluster_id}", wait=False) as held:
        if held and (cluster := Cluster.objects.in_service().filter(pk=cluster_id).first()):
            meter(cluster)


def meter(cluster: Cluster, seconds: float = TURN_SECONDS, *, at_once: bool = False) -> None:
    """It reads history for about so many `seconds`, and with `at_once` even if none is due."""
    now, last = timezone.now(), cluster.applications_read_at
    try:
        backend, seen = backend_for(cluster), _seen(cluster)
        history = backend.history(seen)
        if history and not at_once and seen.is_resting(last):
            return read_history(RunLedger(cluster), history, seconds, at_once=False)
        if (running := backend.running_work(seen)) is not None:
            ledger = RunLedger(cluster)
            ledger.record_running(running, now, estimated=not history)
            if history:
                read_history(ledger, history, seconds, at_once=at_once)
            return
        # The first time, this takes in all that the cluster remembers.
        since = last - OVERLAP if last else datetime.fromtimestamp(0, UTC)
        record_applications(cluster, backend.outside_work(since), now)
        cluster.outside_applications.filter(ended_at__lt=since - timedelta(days=7)).delete()
        if past := backend.past:
            read_past(cluster, past, seconds, at_once=at_once)
    except (Unreachable, Refused) as error:
        log.warning("Cluster %s: %s", cluster, error)


def _seen(cluster: Cluster) -> Inventory:
    if (running := work_lists.listed(cluster.pk, "running")) is None:
        return last_poll(cluster) or Inventory()
    with writing_nodes(cluster):  # A first poll stores its cards a moment after their nodes.
        seen = inventory_of(cluster) or Inventory()
    return seen.model_copy(update={"running": running})


def catch_up(cluster: Cluster) -> Iterator[Progress]:
    """Read all its history that is missing, taking turns with the portal. It stops at a problem."""
    while progress_of(cluster):
        with lock(f"meter-{cluster.pk}", wait=True):
            cluster.refresh_from_db()
            read_at = cluster.applications_read_at
            meter(cluster, 3, at_once=True)
        if cluster.applications_read_at == read_at:
            raise Unreachable(cluster.problem or f"{cluster} does not answer.")
        if progress := progress_of(cluster):
            if progress.problem:
                raise Unreachable(progress.problem)
            yield progress
            if progress.is_done:
                return


def stop_metering(cluster: Cluster) -> None:
    """Whatever runs there ends when it was last seen."""
    if cluster.applications_read_at:
        record_applications(cluster, [], cluster.applications_read_at)
        growing = not_rolled_up(LedgerState.read()).filter(
            cluster_name=cluster.name, source=Source.APPLICATION, outcome=State.RUNNING
        )
        growing.update(outcome=UNKNOWN_OUTCOME, estimated=True)
