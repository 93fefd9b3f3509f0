"""Keeps nodes and devices in the database in step with what is really there."""

import os
import socket
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import psutil
from django.conf import settings
from django.db import transaction
from django.utils import timezone

from devices.models import Cluster, Device, Node
from devices.plugins.base import Card
from devices.plugins.registry import load_plugins, probe

LOCAL_CLUSTER = "local"


def poll_local() -> None:
    plugins = load_plugins(settings.SIMULATED_GPUS)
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
        for plugin, cards in findings.cards.items():
            record_cards(node, plugin, cards)
        for plugin in set(node.devices.values_list("plugin", flat=True)) - plugins.keys():
            record_cards(node, plugin, [])  # It has been uninstalled, or switched off.
        # A plugin that gave no topology this time keeps its last one.
        node.topologies |= {plugin: asdict(part) for plugin, part in findings.topologies.items()}
        node.save(update_fields=["topologies"])


def record_cards(node: Node, plugin: str, cards: Sequence[Card]) -> None:
    """`cards` is all that the plugin sees on the node; its other cards there have gone missing."""
    now = timezone.now()
    rows = {card.uuid: card_fields(card) for card in cards}
    common = {"node": node, "plugin": plugin, "read_at": now, "missing_since": None}
    if rows:
        Device.objects.bulk_create(
            [Device(**row, **common) for row in rows.values()],
            update_conflicts=True,
            unique_fields=["uuid"],
            update_fields=[name for name in card_fields(cards[0]) | common if name != "uuid"],
        )
    for parent in {card.parent for card in cards} - {""}:
        slices = [card.uuid for card in cards if card.parent == parent]
        Device.objects.filter(uuid__in=slices).update(parent=Device.objects.get(uuid=parent))
    gone = node.devices.filter(plugin=plugin, missing_since=None).exclude(uuid__in=rows)
    gone.update(missing_since=now, utilization=None, memory_used_mib=None, processes=None)


def card_fields(card: Card) -> dict[str, Any]:
    fields = asdict(card)
    del fields["parent"]  # A row can point at another only once that exists.
    reading = fields.pop("reading")
    return {**fields, **reading}
