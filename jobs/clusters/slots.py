"""Stores the GPUs that a scheduler knows only by their place in a node's list.

Each slot has one device. It has a stand-in name until a card is seated in it, and from then on
the row is that card's: where the card turns out to be in another slot, the row goes with it.
Callers hold `writing_nodes`.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from django.db import transaction
from django.utils import timezone

from devices import bulk, history
from devices.inventory import rename
from devices.models import STALE_AFTER, Change, Cluster, Device, Node
from devices.plugins.base import GPU
from jobs.engines.inventory import Slot, device_name

# The fields that belong to the slot, whichever card is in it.
OF_SLOT = ("slot", "index", "slot_type", "minor", "application", "sharers")
UNREAD: dict[str, Any] = {
    **dict.fromkeys([*history.MEASURES, "processes", "read_at", "outside_since", "quiet_since"]),
    "outside_users": [],
}
UNSOURCED: dict[str, Any] = {
    **UNREAD,
    "sourced_at": None,
    "faults": [],
    "unfit": "",
    "missing_since": None,
}
_COMPARED = ("pk", "node_id", "simulated", "retired", "read_at", "sourced_at", "possible_slots")


def record_slots(
    cluster: Cluster, listed: Mapping[str, Sequence[Slot]], *, has_sources: bool
) -> None:
    """The slots are by the name of their node. Only differences are written."""
    now, nodes = timezone.now(), cluster.nodes.filter(retired=False).order_by()
    stored: dict[int, dict[int, Any]] = defaultdict(dict)
    rows = Device.objects.filter(node__cluster=cluster).exclude(slot=None).order_by()
    for row in rows.values_list(*_COMPARED, *OF_SLOT, named=True):
        stored[row.node_id][row.slot] = row
    new: list[Device] = []
    updates: list[bulk.Update] = []
    refitted = []
    for node_id, name in nodes.values_list("pk", "name"):
        if name not in listed:
            continue
        own, wanted = stored[node_id], {slot.index: _fields(cluster, slot) for slot in listed[name]}
        if not own:
            new += [_unnamed(cluster, node_id, name, fields) for fields in wanted.values()]
        elif own.keys() != wanted.keys() or any(_is_other(own[n], wanted[n]) for n in own):
            refitted.append((node_id, wanted))
        else:
            holders = {n: (each["application"], each["sharers"]) for n, each in wanted.items()}
            for n, row in own.items():
                changed = bulk.differing(row, wanted[n])
                updates.append((row.pk, changed | _expired(row, holders, now, has_sources)))
    # A node that had no GPUs for a while still has the rows of its slots.
    retired = Device.objects.filter(node__cluster=cluster, retired=True)
    again = dict(retired.values_list("uuid", "pk")) if new else {}
    for device in new:
        if pk := again.get(device.uuid):
            names = ("model", "retired", "missing_since", *OF_SLOT)
            updates.append((pk, {name: getattr(device, name) for name in names}))
    if new or refitted or any(changed for _, changed in updates):
        with transaction.atomic():
            bulk.create(Device, [device for device in new if device.uuid not in again])
            bulk.update(Device, updates)
            for node_id, wanted in refitted:
                _refit(nodes.get(pk=node_id), wanted)


def _fields(cluster: Cluster, slot: Slot) -> dict[str, Any]:
    first, *others = sorted(slot.holders, key=lambda holder: (len(holder), holder)) or [""]
    return {
        "slot": slot.index,
        "index": slot.index,
        "slot_type": slot.model[:200],
        "minor": slot.minor,
        "application": first[:100],
        "sharers": others,
        "simulated": cluster.has_simulated_devices,
    }


def _unnamed(cluster: Cluster, node_id: int, node: str, fields: dict[str, Any]) -> Device:
    name = device_name(cluster.name, node, GPU, fields["slot"])
    own = {"uuid": name, "model": fields["slot_type"], "plugin": cluster.engine, "resource": GPU}
    return Device(node_id=node_id, **own, **fields)


def _is_other(row: Any, fields: dict[str, Any]) -> bool:
    """Whether the slot may have another card in it than before."""
    minors = {row.minor, fields["minor"]} - {None}
    return bool(row.retired or row.slot_type != fields["slot_type"] or len(minors) > 1)


def _expired(
    row: Any, holders: Mapping[int, object], now: datetime, has_sources: bool
) -> dict[str, Any]:
    """A source that falls silent leaves old readings. A job that did its own leaves none."""
    if row.sourced_at and not has_sources:
        return UNSOURCED
    if not row.read_at:
        return {}
    is_left_over = not row.sourced_at and now - row.read_at > STALE_AFTER
    return UNREAD if is_left_over or not has_one_holder(row.possible_slots, holders) else {}


def has_one_holder(slots: Sequence[int], holders: Mapping[int, object]) -> bool:
    """Whether it is the same who holds a card, whichever of these slots it is in."""
    return all(holders.get(slot) == holders.get(slots[0]) for slot in slots[1:])


def _refit(node: Node, wanted: dict[int, dict[str, Any]]) -> None:
    """The node's list has changed, as when its operator takes a card out. That is no alarm."""
    before = slots_on(node)
    for n, device in before.items():
        if n not in wanted:
            _unseat(device, f"Slot {n} is no longer listed.")
        elif _is_other(device, wanted[n]):
            unname(_write(device, wanted[n]), f"Slot {n} may have another card now.")
        else:
            if device.possible_slots and before.keys() != wanted.keys():  # Cards may have moved up.
                alike = [m for m, each in wanted.items() if each["slot_type"] == device.slot_type]
                narrow(device, alike)
            _write(device, wanted[n])
    for n in wanted.keys() - before.keys():
        _fill(_unnamed(node.cluster, node.pk, node.name, wanted[n]))


def slots_on(node: Node) -> dict[int, Device]:
    return {d.slot: d for d in node.devices.order_by("slot") if d.slot is not None}


def unname(device: Device, why: str) -> Device:
    """Return the device that stands in for the slot's card from now on."""
    if not device.possible_slots:
        return _write(device, {"model": device.slot_type, "retired": False, "missing_since": None})
    node, fields = device.node, _of_slot(device)
    _unseat(device, why)
    return _fill(_unnamed(node.cluster, node.pk, node.name, fields))


def seat(device: Device, uuid: str, slots: Iterable[int]) -> Device:
    """Put a card, which is in one of `slots`, into this device's slot. Return the card's device."""
    card = {"uuid": uuid, "possible_slots": sorted(slots)}
    if not (device.possible_slots or Device.objects.filter(uuid=uuid).exists()):
        rename(device, uuid)
        return _write(device, card)
    node, fields = device.node, _of_slot(device)
    _unseat(device, f"Its slot has the card {uuid} now.")
    successor = _unnamed(node.cluster, node.pk, node.name, fields)
    vars(successor).update(card)
    return _fill(successor)


def swap(card: Device, other: Device) -> None:
    """Move a card to another slot of its node. The card that was there, if known, takes its own."""
    node, vacated = card.node, _of_slot(card)
    _write(card, _of_slot(other))
    if other.possible_slots:
        _write(other, vacated)
    else:
        _unseat(other, f"Its slot has the card {card.uuid}.")
        _fill(_unnamed(node.cluster, node.pk, node.name, vacated))


def narrow(card: Device, slots: Iterable[int | None]) -> None:
    _write(card, {"possible_slots": sorted(n for n in slots if n is not None)})


def _of_slot(device: Device) -> dict[str, Any]:
    return {name: getattr(device, name) for name in (*OF_SLOT, "simulated")}


def _unseat(device: Device, why: str) -> None:
    if not device.retired:
        Change.objects.create(node=device.node, device=device, kind=Change.Kind.RETIRED, text=why)
    gone = UNSOURCED | {"retired": True, "missing_since": device.missing_since or timezone.now()}
    _write(device, gone | {"slot": None, "possible_slots": [], "application": "", "sharers": []})


def _fill(wanted: Device) -> Device:
    """A device that was known before comes back with its history."""
    if not (known := Device.objects.filter(uuid=wanted.uuid).first()):
        wanted.save()
        return wanted
    names = ["node_id", "plugin", "retired", "possible_slots", "sliced", "parent_id", "unusable"]
    names += [] if wanted.possible_slots else ["model"]
    fields = {name: getattr(wanted, name) for name in names}
    return _write(known, UNSOURCED | _of_slot(wanted) | fields | {"share": 1, "holders": None})


def _write(device: Device, fields: dict[str, Any]) -> Device:
    if changed := bulk.differing(device, fields):
        Device.objects.filter(pk=device.pk).update(**changed)
        vars(device).update(changed)
    return device
