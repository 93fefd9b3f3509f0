"""Keeps nodes and devices in the database in step with what is really there."""

import logging
import os
import socket
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

import psutil
from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from devices import bulk, health, history, releasing
from devices.models import Change, Cluster, Device, Node
from devices.node_states import NodeState
from devices.plugins.base import Card
from devices.plugins.registry import load_plugins, probe

LOCAL_CLUSTER = "local"
# A driver lists a process, and counts its memory, for a moment after it has ended.
LINGERING = timedelta(seconds=5)

log = logging.getLogger(__name__)


def poll_local() -> None:
    plugins = load_plugins(settings.SIMULATED_GPUS)
    releasing.try_again(LOCAL_CLUSTER)
    asked_at = timezone.now()
    findings = probe(plugins)
    with transaction.atomic():
        cluster, _ = Cluster.objects.update_or_create(
            name=LOCAL_CLUSTER,
            defaults={"engine": LOCAL_CLUSTER, "polled_at": timezone.now()},
        )
        # Matched by cluster alone, so that a renamed machine stays the same node.
        node, _ = Node.objects.update_or_create(
            cluster=cluster,
            defaults={
                "name": socket.gethostname(),
                "cpus": settings.LOCAL_CPUS or len(os.sched_getaffinity(0)),
                "memory_mib": settings.LOCAL_MEMORY_MIB or psutil.virtual_memory().total >> 20,
                "problem": " ".join(findings.problems.values()),
            },
        )
        found = [card for each in findings.cards.values() for card in each]
        _rename(node, found)
        held = _held_since(asked_at - LINGERING)
        theirs = _on_other_clusters([card.uuid for card in found])
        for plugin, cards in findings.cards.items():
            ours = [card for card in cards if not {card.uuid, card.parent} & theirs]
            record_nodes({node: ours}, plugin, held, _unix_user, {}, findings.unread)
        node.devices.filter(parent__uuid__in=theirs).update(retired=True)
        for plugin in set(node.devices.values_list("plugin", flat=True)) - plugins.keys():
            record_cards(node, plugin, [])  # It has been uninstalled, or switched off.
        # A plugin that gave no topology this time keeps its last one.
        node.topologies |= {plugin: asdict(part) for plugin, part in findings.topologies.items()}
        node.save(update_fields=["topologies"])


def _rename(node: Node, cards: Sequence[Card]) -> None:
    """A card whose plugin now knows it by another UUID keeps its history, its drain and its job."""
    present = {card.uuid for card in cards}
    new = {card.formerly: card.uuid for card in cards if card.formerly not in ("", *present)}
    for device in node.devices.filter(uuid__in=new):
        if not Device.objects.filter(uuid=new[device.uuid]).exists():
            rename(device, new[device.uuid])


def rename(device: Device, uuid: str) -> None:
    old, device.uuid = device.uuid, uuid
    device.save(update_fields=["uuid"])
    for line in device.allocations.select_related("task").iterator():
        if task := line.task:
            task.devices = [uuid if each == old else each for each in task.devices]
            task.save(update_fields=["devices"])


def _on_other_clusters(uuids: list[str]) -> set[str]:
    """Where this machine is also a cluster's node. Only one scheduler may hand a card out."""
    nodes = Node.objects.exclude(cluster__name=LOCAL_CLUSTER)
    present = nodes.exclude(state__in=[NodeState.GONE, NodeState.REMOVED])
    devices = Device.objects.filter(uuid__in=uuids, node__in=present, missing_since=None)
    # A cluster that is only watched hands nothing out.
    return set(devices.filter(holders__isnull=True).values_list("uuid", flat=True))


def _held_since(moment: datetime) -> set[str]:
    """Devices on which a process seen since then may have been one of our own jobs'."""
    devices = Device.objects.order_by().values_list("uuid", flat=True)
    # Apart, so that each is answered from the ledger's index rather than from all of its past.
    still = devices.filter(allocations__isnull=False, allocations__ended_at=None)
    lately = devices.filter(allocations__ended_at__gte=moment, allocations__source="job")
    return {*still, *lately}


def _unix_user(pid: int) -> str:
    try:
        return psutil.Process(pid).username()
    except (psutil.Error, ValueError, OverflowError):  # It has ended, or is outside our container.
        return ""


@transaction.atomic
def record_cards(
    node: Node,
    plugin: str,
    cards: Sequence[Card],
    held: Collection[str] = (),
    user_of: Callable[[int], str] = lambda pid: "",
) -> None:
    record_nodes({node: cards}, plugin, held, user_of)


def record_nodes(
    cards_on: Mapping[Node, Sequence[Card]],
    plugin: str,
    held: Collection[str] = (),
    user_of: Callable[[int], str] = lambda pid: "",
    applications: Mapping[str, str] | None = None,
    unread: Collection[str] = (),
    spared: Collection[str] = (),
    amend: Callable[[Card, Device | None], dict[str, Any]] = lambda card, before: {},
) -> None:
    """A node's cards are all that the plugin sees there; its other cards there have gone missing.

    Work on a card whose UUID is not in `held` is an outsider's, whom `user_of` names by pid.
    `applications` are the holders on a cluster, by UUID. One caller at a time may record a node.
    Nothing is known of the `spared` cards. `amend` has the last word on a card's columns.
    """
    now, nodes = timezone.now(), {node.pk: node for node in cards_on}
    seen = {card.uuid: (node, card) for node, cards in cards_on.items() for card in cards}
    expected = Q(node__in=nodes, plugin=plugin, retired=False)
    known = Device.objects.filter(expected | Q(uuid__in=seen)).order_by()
    before = {row.uuid: row for row in known}
    for uuid in seen.keys() & before.keys():
        if uuid in unread or before[uuid].unfit:
            node, card = seen[uuid]
            card = health.with_known_faults(card, before[uuid], is_read=uuid not in unread)
            seen[uuid] = node, card
    ids = {uuid: row.pk for uuid, row in before.items()}
    common: dict[str, Any] = {"plugin": plugin, "missing_since": None, "retired": False}
    # It may come from a cluster of another kind.
    common |= {"holders": None, "slot": None, "slot_type": "", "possible_slots": []}
    fields = {
        uuid: card_fields(card)
        | health.judge(
            card, before.get(uuid), now, user_of, is_held=uuid in held, is_read=uuid not in unread
        )
        | {**common, "node_id": node.pk}
        | ({} if applications is None else {"application": applications.get(uuid, "")})
        | amend(card, before.get(uuid))
        for uuid, (node, card) in seen.items()
    }
    rows = {uuid: Device(**values) for uuid, values in fields.items()}

    with transaction.atomic():
        # A slice's row can point at its card's only once that exists.
        for are_slices in (False, True):
            part = [card for _, card in seen.values() if bool(card.parent) == are_slices]
            for card in part:
                parent_id = ids.get(card.parent) if card.parent in seen else None
                rows[card.uuid].parent_id = fields[card.uuid]["parent_id"] = parent_id
            if new := [card.uuid for card in part if card.uuid not in before]:
                bulk.create(Device, [rows[uuid] for uuid in new])
                ids |= Device.objects.filter(uuid__in=new).values_list("uuid", "pk")
        for uuid, row in rows.items():
            row.pk = ids[uuid]
        _update([(before[uuid], values) for uuid, values in fields.items() if uuid in before])
        history.add([(ids[uuid], now, card.reading) for uuid, (_, card) in seen.items()], now)
        present = {ids[uuid] for uuid in seen}
        history.thin(list(present), now)

        changes = [c for uuid, row in rows.items() for c in health.changes(before.get(uuid), row)]
        unknown = {ids[uuid] for uuid in spared if uuid in ids and uuid not in seen}
        for uuid in sorted(before.keys() - seen.keys()):
            if unknown.isdisjoint((before[uuid].pk, before[uuid].parent_id)):
                changes += _lose(before[uuid], present, now)
        bulk.create(Change, changes)
    for change in changes:
        node = nodes[change.node_id]
        is_alert = change.kind in health.ALERTS and not node.cluster.shows_simulation
        level = logging.WARNING if is_alert else logging.INFO
        log.log(level, "%s on %s: %s", change.device, node, change)


def _update(devices: Sequence[tuple[Device, dict[str, Any]]]) -> None:
    """Each has a new `read_at`, so all can share one statement for the columns that any changes."""
    columns = {name for device, values in devices for name in bulk.differing(device, values)}
    bulk.update(Device, [(d.pk, {name: values[name] for name in columns}) for d, values in devices])


def _lose(device: Device, present: set[int], now: datetime) -> list[Change]:
    # A card that was sliced anew, or a simulation that was switched off, has lost nothing.
    on_purpose = device.parent_id in present or device.plugin == "simulated"
    if device.missing_since and not on_purpose:
        return []
    Device.objects.filter(pk=device.pk).update(
        missing_since=device.missing_since or now,
        retired=on_purpose,
        application="",
        holders=device.holders and [],
        **dict.fromkeys([*history.MEASURES, "processes", "outside_since", "quiet_since"]),
    )
    if on_purpose or device.parent_id:  # Its card's own change tells of a slice.
        return []
    return [Change(node_id=device.node_id, device=device, kind=Change.Kind.MISSING, at=now)]


def card_fields(card: Card) -> dict[str, Any]:
    """As the database gives them back, so that they can be compared. All but its parent."""
    reading = card.reading
    fields = vars(card) | vars(reading)
    del fields["reading"], fields["parent"], fields["formerly"], fields["advice"]
    return fields | {
        "processes": None if reading.processes is None else list(map(asdict, reading.processes)),
        "faults": list(map(asdict, reading.faults)),
    }
