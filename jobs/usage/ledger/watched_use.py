"""Charges whoever is on a card of a cluster that has no scheduler, for as long as readings show it.

A line ends at the last reading that showed its work, and grows with the next. A silence ends it.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db import transaction
from django.utils import timezone

from devices import bulk
from devices.models import Cluster, Device, Node
from devices.node_states import NodeState
from jobs.clusters.backends import traits_of
from jobs.models import Allocation, LedgerState, Source, State
from jobs.models.ledger import AllocationQuerySet
from jobs.usage.ledger import charging, unix_use
from jobs.usage.ledger.aliases import all_charged_to
from jobs.usage.ledger.availability import Look, keep_places
from jobs.usage.ledger.days import start_of
from jobs.usage.ledger.rollups import not_rolled_up

KEYS = "watched-"
KEPT = timedelta(days=7)  # A machine that has left, with its cards' readings. Its usage stays.


class _Line(NamedTuple):
    pk: int
    key: str
    owners: tuple[int | None, int | None]
    ended_at: datetime


def growing(ledger: LedgerState) -> AllocationQuerySet:
    return not_rolled_up(ledger).filter(outcome=State.RUNNING, key__startswith=KEYS)


def key_of(node: Node, holder: Mapping[str, Any]) -> str:
    """Named work may span machines. A Unix user's work on one machine is one piece of work."""
    if not holder["id"]:
        return f"{KEYS}{node.cluster_id}-{node.pk}-{holder['user']}"[:100]
    digest = hashlib.blake2b(holder["id"].encode(), digest_size=12).hexdigest()
    return f"{KEYS}{node.cluster_id}-work-{digest}"


def whose(holder: Mapping[str, Any]) -> str:
    """A pod has no user, and its namespace tells most. Empty if nobody is known."""
    return str(holder["user"] or holder["group"])[:150]


def record_watched_use(look: Look, ledger: LedgerState) -> None:
    lines = defaultdict(list)
    rows = growing(ledger).values_list("device", "pk", "key", "user", "team", "ended_at")
    for device_id, pk, key, user, team, ended_at in rows:
        assert ended_at
        lines[device_id].append(_Line(pk, key, (user, team), ended_at))
    held = [device for device in look.devices if device.holders and not device.is_unknown]
    charged = _charged(held)
    grown: list[bulk.Update] = []
    over, new = [], []
    for device in held:
        assert device.holders and device.read_at
        own, read_at, cluster_id = lines.pop(device.pk, []), device.read_at, device.node.cluster_id
        names = [charged[cluster_id][whose(each), each["group"]] for each in device.holders]
        keys = [key_of(device.node, each) for each in device.holders]
        wanted = {(key, (n["user_id"], n["team_id"])) for key, n in zip(keys, names, strict=True)}
        is_unbroken = own and not look.follows_gap
        if is_unbroken and wanted == {(line.key, line.owners) for line in own}:
            grown += [(line.pk, {"ended_at": read_at}) for line in own if line.ended_at < read_at]
            continue
        over += own
        start = read_at
        if is_unbroken and not {line.key for line in own}.isdisjoint(keys):
            start = min(own[0].ended_at, read_at)  # Someone came or went, and the rest carried on.
        for holder, key, owners in zip(device.holders, keys, names, strict=True):
            line = new_line(device, holder, key, owners)
            line.started_at, line.ended_at = start, read_at
            new.append(line)
    over += [line for own in lines.values() for line in own]
    if grown or over or new:
        ended = [(line.pk, {"outcome": charging.UNKNOWN_OUTCOME}) for line in over]
        with transaction.atomic():
            bulk.update(Allocation, grown + ended)
            bulk.create(Allocation, new)


def forget_former_machines() -> None:
    """An autoscaler replaces hundreds a day. Each day's go together."""
    watched = [each for each in Cluster.objects.defer("facts") if not traits_of(each).has_scheduler]
    gone = Node.objects.filter(cluster__in=watched, state=NodeState.GONE, sightings=[])
    if (old := gone.filter(unlisted_since__lt=start_of(timezone.localdate() - KEPT))).exists():
        keep_places(old)
        old.delete()


def _charged(devices: list[Device]) -> dict[int, dict[tuple[str, str], dict[str, Any]]]:
    """By the id of the cluster."""
    accounts = defaultdict[Cluster, set[tuple[str, str]]](set)
    for device in devices:
        accounts[device.node.cluster] |= {(whose(e), e["group"]) for e in device.holders or ()}
    return {cluster.pk: all_charged_to(own, cluster) for cluster, own in accounts.items()}


def new_line(
    device: Device, holder: Mapping[str, Any], key: str, names: Mapping[str, Any]
) -> Allocation:
    line = unix_use.new_line(device, holder["user"], len(device.holders or ()), dict(names))
    line.source, line.key, line.group_name = Source.APPLICATION, key, holder["group"].lower()[:200]
    line.job_name = holder["name"][:200] or line.job_name
    return line
