"""Cards, as pages show them."""

import json
from datetime import timedelta
from html import escape

from django import template
from django.core.serializers.json import DjangoJSONEncoder
from django.utils import timezone
from django.utils.safestring import mark_safe

from devices.health import ALERTS
from devices.models import Change, Cluster, Device, Node
from jobs.board import NodeBoard
from jobs.clusters.backends import last_poll, takes_jobs, traits_of
from jobs.models import Task
from jobs.spec.values import format_seconds

register = template.Library()

# A job usually dies with its card, before the next poll has noticed.
NOTICED_WITHIN = timedelta(seconds=60)
CELL = '<i class="cell is-{}" title="{}"></i>'


@register.simple_tag
def card_alerts(tasks: list[tuple[Task, list[Device]]]) -> list[Change]:
    """The first time that each card went missing, or became unhealthy, under one of these tasks."""
    spans = {
        device.parent_id or device.pk: (task.started_at, task.ended_at or timezone.now())
        for task, devices in tasks
        for device in devices
        if task.started_at
    }
    first: dict[tuple[int, str], Change] = {}
    changes = Change.objects.filter(device__in=list(spans), kind__in=ALERTS).order_by("id")
    for change in changes.select_related("device", "node"):
        assert change.device_id
        start, end = spans[change.device_id]
        if start <= change.at <= end + NOTICED_WITHIN:
            first.setdefault((change.device_id, change.kind), change)
    return list(first.values())


@register.filter
def as_json(value: object) -> str:
    return json.dumps(value, cls=DjangoJSONEncoder)


@register.filter
def cells(entry: NodeBoard) -> str:
    """A square for each card. A page has a thousand, on which a template would spend 40 ms."""
    titles = [
        (slot.state, f"{slot.device.label}: {slot.state.label}", slot.holder)
        for slot in entry.slots
    ] + [(state, state.label, None) for state in entry.unlisted]
    return mark_safe(
        "".join(
            CELL.format(state, escape(f"{title}, {by.user}" if by else title))
            for state, title, by in titles
        )
    )


register.filter("traits", traits_of)
register.filter("takes_jobs", takes_jobs)
register.filter("length_of_time", format_seconds)


@register.filter
def trait(cluster: Cluster, name: str) -> object:
    return getattr(traits_of(cluster), name)


@register.filter
def polled(cluster: Cluster, name: str) -> object:
    """A field of its last `Inventory`."""
    return getattr(last_poll(cluster), name, None)


@register.filter
def is_reserved(node: Node) -> bool:
    seen = last_poll(node.cluster)
    return bool(seen and any(each.node == node.name for each in seen.reservations))
