"""Keeps nodes and devices in the database in step with what is really there."""

import logging
import os
import socket
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict
from datetime import datetime, timedelta
from typing import Any

import psutil
from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from devices import health, history
from devices.models import Change, Cluster, Device, Node
from devices.plugins.base import Card
from devices.plugins.registry import load_plugins, probe

LOCAL_CLUSTER = "local"
# A driver lists a process, and counts its memory, for a moment after it has ended.
LINGERING = timedelta(seconds=5)

log = logging.getLogger(__name__)


def poll_local() -> None:
    plugins = load_plugins(settings.SIMULATED_GPUS)
    asked_at = timezone.now()
    findings = probe(plugins)
    with transaction.atomic():
        cluster, _ = Cluster.objects.update_or_create(
            name=LOCAL_CLUSTER,
            defaults={"engine": Cluster.Engine.LOCAL, "polled_at": timezone.now()},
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
        held = _held_since(asked_at - LINGERING)
        for plugin, cards in findings.cards.items():
            record_cards(node, plugin, cards, held, _unix_user)
        for plugin in set(node.devices.values_list("plugin", flat=True)) - plugins.keys():
            record_cards(node, plugin, [])  # It has been uninstalled, or switched off.
        # A plugin that gave no topology this time keeps its last one.
        node.topologies |= {plugin: asdict(part) for plugin, part in findings.topologies.items()}
        node.save(update_fields=["topologies"])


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
    """`cards` is all that the plugin sees on the node; its other cards there have gone missing.

    Work on a card whose UUID is not in `held` is an outsider's, whom `user_of` names by pid.
    """
    now = timezone.now()
    seen = {card.uuid: card for card in cards}
    expected = Q(node=node, plugin=plugin, retired=False)
    before = {row.uuid: row for row in Device.objects.filter(expected | Q(uuid__in=seen))}
    common = {"node": node, "plugin": plugin, "read_at": now, "missing_since": None}
    rows: dict[str, Device] = {}
    # A slice's row can point at its card's only once that exists.
    for are_slices in (False, True):
        fields = [
            card_fields(card)
            | health.judge(card, before.get(card.uuid), now, user_of, is_held=card.uuid in held)
            | {**common, "retired": False, "parent": rows.get(card.parent)}
            for card in seen.values()
            if bool(card.parent) == are_slices
        ]
        rows |= {row.uuid: row for row in _save(fields)}
    history.add([(rows[uuid].pk, now, card.reading) for uuid, card in seen.items()], now)
    history.thin([row.pk for row in rows.values()], now)

    changes = [each for row in rows.values() for each in health.changes(before.get(row.uuid), row)]
    present = {row.pk for row in rows.values()}
    for uuid in sorted(before.keys() - seen.keys()):
        changes += _lose(before[uuid], present, now)
    for change in Change.objects.bulk_create(changes):
        is_alert = change.kind in health.ALERTS and not node.cluster.shows_simulation
        level = logging.WARNING if is_alert else logging.INFO
        log.log(level, "%s on %s: %s", change.device, node, change)


def _save(rows: list[dict[str, Any]]) -> list[Device]:
    if not rows:
        return []
    return Device.objects.bulk_create(
        [Device(**row) for row in rows],
        update_conflicts=True,
        unique_fields=["uuid"],
        update_fields=[name for name in rows[0] if name != "uuid"],
    )


def _lose(device: Device, present: set[int], now: datetime) -> list[Change]:
    # A card that was sliced anew, or a simulation that was switched off, has lost nothing.
    on_purpose = device.parent_id in present or device.plugin == "simulated"
    if device.missing_since and not on_purpose:
        return []
    Device.objects.filter(pk=device.pk).update(
        missing_since=device.missing_since or now,
        retired=on_purpose,
        **dict.fromkeys([*history.MEASURES, "processes", "outside_since", "quiet_since"]),
    )
    if on_purpose or device.parent_id:  # Its card's own change tells of a slice.
        return []
    return [Change(node_id=device.node_id, device=device, kind=Change.Kind.MISSING, at=now)]


def card_fields(card: Card) -> dict[str, Any]:
    fields = asdict(card)
    reading = fields.pop("reading")
    return {**fields, **reading}
