"""Keeps a connected cluster's nodes and devices in the database in step with the cluster."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from devices import bulk, history
from devices.errors import Refused, Unreachable
from devices.health import OUTSIDE_MIB
from devices.inventory import record_nodes
from devices.locks import lock
from devices.models import Change, Cluster, Device, Node, Sample
from devices.models.hardware import GONE
from devices.node_states import DOWN, NodeState
from devices.plugins.base import Card
from jobs.clusters import work_lists
from jobs.clusters.backends import backend_for, last_poll, report_of, traits_of
from jobs.clusters.slots import record_slots
from jobs.engines.backend import Backend
from jobs.engines.fit import CPUS, MEMORY
from jobs.engines.inventory import UNNAMED, Inventory, NodeReading, NodeReport
from jobs.engines.sources.config import SourcesConfig

# Each look may make a node run nvidia-smi, so one is asked only this often unless its use changes.
NODE_POLL = timedelta(seconds=30)
# A scheduler that has just taken over from its twin lists only the nodes that have found it.
REJOINING = timedelta(minutes=2)


def poll_cluster(cluster: Cluster) -> list[Node]:
    """Return the nodes whose devices are due for a look."""
    if not traits_of(cluster).has_scheduler:
        return []
    row = Cluster.objects.in_service().filter(pk=cluster.pk)
    try:
        seen = backend_for(cluster).poll(last_poll(cluster))
        if cluster.facts is None:
            _check_is_new(cluster, seen)
    except (Unreachable, Refused) as error:
        row.exclude(problem=str(error)).update(problem=str(error))
        return []
    now, reported = timezone.now(), {node.name: node for node in seen.nodes}
    facts = seen.model_dump(mode="json", exclude={"nodes", "running", "waiting"})
    news = bulk.differing(cluster, {"facts": facts})
    with writing_nodes(cluster):
        known = {node.name: node for node in cluster.nodes.order_by()}
        new, updates, changes = _compare_nodes(cluster, known, reported, seen.partial)
        running = {name for name, node in known.items() if node.state == NodeState.RUNNING}
        if running - reported.keys() and not seen.partial:
            news = {}  # Queues' limits are shares of the nodes that are listed.
        with transaction.atomic():
            if not row.update(polled_at=now, problem="", **news):
                return []
            bulk.create(Node, new)
            bulk.update(Node, updates)
            bulk.create(Change, changes)
        work_lists.store(cluster, seen)
        if slots := {node.name: node.slots for node in seen.nodes if node.slots is not None}:
            record_slots(cluster, slots, has_sources=_has_sources(cluster))
    vars(cluster).update(news)
    due = Q(devices_asked_at=None) | Q(devices_asked_at__lt=now - NODE_POLL)
    return list(cluster.nodes.exclude(address="").filter(due))


def _check_is_new(cluster: Cluster, seen: Inventory) -> None:
    """Or its cards and its hours would count twice."""
    for other in Cluster.objects.in_service().filter(engine=cluster.engine).exclude(pk=cluster.pk):
        if (theirs := last_poll(other)) and backend_for(cluster).is_same_cluster(seen, theirs):
            raise Refused(f"This is the cluster {other}. Remove {cluster}, or retire {other}.")


def _has_sources(cluster: Cluster) -> bool:
    config = backend_for(cluster).config
    return isinstance(config, SourcesConfig) and bool(config.places)


def writing_nodes(cluster: Cluster) -> AbstractContextManager[bool]:
    """Lets a writer compare before its transaction, and keeps two from deadlocking over rows."""
    return lock(f"write-nodes-{cluster.pk}", wait=True)


def _compare_nodes(
    cluster: Cluster, known: dict[str, Node], reported: dict[str, NodeReport], partial: str
) -> tuple[list[Node], list[bulk.Update], list[Change]]:
    scheduler, updates, changes = traits_of(cluster).scheduler, [], []
    unlisted = partial if partial and not reported else f"{scheduler} no longer lists this node."
    for name, node in known.items():
        listed = reported.get(name)
        if node.retired and (not listed or listed.state in DOWN):
            continue
        fields = _node_fields(listed, node.total) if listed else _unlisted_fields(node, unlisted)
        changed = bulk.differing(node, fields)
        # A node that does not answer is not asked any sooner for being busy.
        if changed and not (node.devices_problem and changed.keys() == {"used"}):
            changed["devices_asked_at"] = None
        updates.append((node.pk, changed))
        if listed and listed.shown_state != node.shown_state:
            text = f"{scheduler} lists it as {listed.shown_state}. {listed.problem}".strip()
            changes.append(Change(node=node, kind=Change.Kind.STATE, text=text))
    new = [
        Node(cluster=cluster, name=name, **_node_fields(listed, {}))
        for name, listed in reported.items()
        if name not in known
    ]
    return new, updates, changes


def _unlisted_fields(node: Node, why: str) -> dict[str, Any]:
    since = node.unlisted_since or timezone.now()
    if node.state == NodeState.GONE or timezone.now() - since > REJOINING:
        return GONE | {"problem": why}
    return {"unlisted_since": since}


def _node_fields(reported: NodeReport, earlier_total: dict[str, int]) -> dict[str, Any]:
    total = dict(reported.total) or earlier_total
    return {
        "state": reported.state,
        "reported_state": reported.reported_state,
        "problem": reported.problem,
        "unlisted_since": None,
        "retired": False,
        "address": reported.address,
        "labels": list(reported.labels),
        "total": total,
        "used": dict(reported.used),
        "cpus": total.get(CPUS, 0),
        "memory_mib": total.get(MEMORY, 0),
    }


def note_asking(cluster: Cluster, node_ids: Collection[int]) -> None:
    with writing_nodes(cluster):
        Node.objects.filter(pk__in=node_ids).update(devices_asked_at=timezone.now())


def read_node(backend: Backend[Any], node: Node) -> NodeReading:
    try:
        return backend.read_devices(report_of(node))
    except (Unreachable, Refused) as error:
        return NodeReading(problem=str(error))


def record_readings(cluster: Cluster, readings: Mapping[int, NodeReading]) -> None:
    """The readings are by the id of their node."""
    with writing_nodes(cluster):
        present = cluster.nodes.filter(pk__in=readings, retired=False)
        nodes = {node: readings[node.pk] for node in present}
        answered = {node: each for node, each in nodes.items() if not each.problem}
        holders = [pair for each in answered.values() for pair in each.holders.items()]
        held = {card.uuid: holder for card, holder in holders if holder}
        unsure = _false_zeros(
            [
                card
                for each in answered.values()
                if each.zero_may_be_unknown
                for card in each.holders
            ]
        )

        def as_stored(card: Card) -> Card:
            if card.uuid in unsure:
                card = replace(card, reading=replace(card.reading, utilization=None))
            return replace(card, simulated=True) if cluster.has_simulated_devices else card

        cards_on = {node: list(map(as_stored, each.holders)) for node, each in answered.items()}
        if cards_on:
            spared = _leave_to_sources(cluster, cards_on, held)
            record_nodes(cards_on, cluster.engine, held, applications=held, spared=spared)
        bulk.update(Node, [(node.pk, _outcome(node, each)) for node, each in nodes.items()])


def _leave_to_sources(
    cluster: Cluster, cards_on: dict[Node, list[Card]], held: Mapping[str, str]
) -> set[str]:
    """Take out the cards that a source reads, and store only their holders. Return their UUIDs."""
    if not _has_sources(cluster):
        return set()
    listed = Device.objects.filter(node__in=cards_on, missing_since=None, retired=False).order_by()
    known = {device.uuid: device for device in listed.exclude(sourced_at=None)}
    updates = {}
    for node, cards in cards_on.items():
        cards_on[node] = []
        for card in cards:
            if (device := known.get(card.uuid)) and device.is_sourced:
                updates[device] = bulk.differing(device, {"application": held.get(card.uuid, "")})
                continue
            if device:  # That a source has fallen silent is no sign that a fault is over.
                card = replace(card, reading=replace(card.reading, faults=device.reading.faults))
            cards_on[node].append(card)
    bulk.update(Device, [(device.pk, fields) for device, fields in updates.items()])
    return {device.uuid for device in updates}


def _outcome(node: Node, reading: NodeReading) -> dict[str, Any]:
    fields: dict[str, Any] = {"devices_problem": reading.problem}
    if not reading.problem:
        fields["runs_docker"] = reading.runs_docker
    if reading.holders and _is_about_to_change(node, reading):
        fields["devices_asked_at"] = timezone.now() - NODE_POLL * 0.9
    return bulk.differing(node, fields)


def _is_about_to_change(node: Node, reading: NodeReading) -> bool:
    """A scheduler may count a task once it is placed, but pick its devices only at its launch."""
    used: dict[str, int] = node.used
    counted = sum(n for name, n in used.items() if name not in (CPUS, MEMORY))
    holders = [holder for holder in reading.holders.values() if holder]
    if counted and UNNAMED in holders:  # That is on the free devices too.
        return counted > len(holders)
    return counted != len(holders)


def _false_zeros(cards: Collection[Card]) -> set[str]:
    """Loaded cards at 0% that have never shown any use, such as those in MIG mode."""
    loaded = {
        card.uuid
        for card in cards
        if card.reading.utilization == 0 and (card.reading.memory_used_mib or 0) >= OUTSIDE_MIB
    }
    days = Sample.objects.filter(device=OuterRef("pk"), seconds=history.TIERS["1y"].seconds)
    proven = Device.objects.filter(Exists(days.filter(utilization_sum__gt=0)), uuid__in=loaded)
    return loaded - set(proven.values_list("uuid", flat=True))
