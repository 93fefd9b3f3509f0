"""The one word for a device, and the sentence behind it."""

from datetime import datetime, timedelta

from django.db import models

from devices.models import Device, Node
from devices.node_states import NodeState

IDLE_AFTER = timedelta(minutes=15)


class DeviceState(models.TextChoices):
    FREE = "free", "Free"
    ALLOCATED = "allocated", "Allocated"
    IDLE = "idle", "Held but idle"
    OUTSIDE = "outside", "Used from outside"
    UNHEALTHY = "unhealthy", "Unhealthy"
    DRAINING = "draining", "Draining"
    MISSING = "missing", "Missing"
    UNAVAILABLE = "unavailable", "Unavailable"
    UNKNOWN = "unknown", "Unknown"


OUT_OF_ORDER = (DeviceState.MISSING, DeviceState.UNHEALTHY)
BY_NODE_STATE: dict[str, DeviceState] = {
    NodeState.UNHEALTHY: DeviceState.UNHEALTHY,
    NodeState.DRAINING: DeviceState.DRAINING,
    NodeState.LOST: DeviceState.MISSING,
    NodeState.GONE: DeviceState.MISSING,
}


def node_trouble(node: Node) -> tuple[DeviceState, str] | None:
    if node.silent_since:
        return DeviceState.UNKNOWN, "Its node is silent."
    if node.state != "running":
        state = BY_NODE_STATE.get(node.state, DeviceState.UNAVAILABLE)
        return state, f"Its node is {node.shown_state}."
    if node.drained_at:
        return DeviceState.DRAINING, f"Its node is drained: {node.drain_reason}"
    return None


def trouble(device: Device) -> tuple[DeviceState, str] | None:
    """The worst thing that keeps new jobs off a device: the reasons of `usable()`, in words."""
    card = device.parent or device
    if device.missing_since:
        return DeviceState.MISSING, ""
    if unfit := device.unfit or card.unfit:
        return DeviceState.UNHEALTHY, unfit
    if of_node := node_trouble(device.node):
        return of_node
    if device.drained_at or card.drained_at:
        return DeviceState.DRAINING, device.drain_reason or card.drain_reason
    if device.unusable:
        return DeviceState.UNAVAILABLE, device.unusable
    if device.is_unknown:
        return DeviceState.UNKNOWN, "Nothing tells now whether it is in use."
    if device.outside_since:
        return DeviceState.OUTSIDE, ""
    return None


def idle_since(device: Device, held_since: datetime | None) -> datetime | None:
    """Only fresh, unbroken readings under the present holder make a device idle."""
    if not (device.quiet_since and device.read_at and held_since) or device.is_stale:
        return None
    since = max(device.quiet_since, held_since)
    return since if device.read_at - since >= IDLE_AFTER else None
