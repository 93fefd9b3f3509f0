"""Records which cards there are, and whether jobs could have them. Only a change is a write."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db import transaction
from django.db.models import QuerySet

from devices import bulk
from devices.models import Device, Node
from devices.states import DeviceState, node_trouble, trouble
from jobs.models import Availability
from jobs.spec import GPU

State = Availability.State


class Seen(NamedTuple):
    """The fields of `Availability` that make one span differ from the next."""

    cluster_name: str
    model: str
    count: int  # type: ignore[assignment]
    simulated: bool
    state: str


@dataclass(frozen=True)
class Look:
    """One look at every node and GPU."""

    nodes: Sequence[Node]
    devices: Sequence[Device]
    now: datetime
    previous: datetime  # The look before. Nothing is known of the time since, if it was long ago.
    follows_gap: bool


def card_place(device_id: int) -> str:
    return f"card-{device_id}"


def former_place(uuid: str) -> str:
    """That of a card that has no row. By this its past is found, should it come back."""
    return f"was-{hashlib.blake2b(uuid.encode(), digest_size=12).hexdigest()}"


def keep_places(nodes: QuerySet[Node]) -> None:
    """Before their cards' rows are deleted."""
    cards = Device.objects.filter(node__in=nodes).values_list("pk", "uuid")
    places = {card_place(pk): former_place(uuid) for pk, uuid in cards}
    spans = Availability.objects.values_list("pk", "place").iterator()
    moved = [(pk, {"place": places[place]}) for pk, place in spans if place in places]
    bulk.update(Availability, moved)


def card_at(place: str) -> int | None:
    kind, _, number = place.partition("-")
    return int(number) if kind == "card" else None


def record_availability(look: Look) -> None:
    places = {place: (seen, read_at) for place, seen, read_at in _places(look)}
    spans = Availability.objects.filter(ended_at=None)
    ends: dict[datetime, list[int]] = {}
    new = []
    starts = dict.fromkeys(places, look.now)
    for pk, place, started_at, *rest in spans.values_list(
        "pk", "place", "started_at", *Seen._fields
    ):
        before, at = Seen(*rest), look.now
        seen, read_at = places.get(place, (None, None))
        if look.follows_gap and before.state != State.UNOBSERVED:
            at = max(started_at, look.previous)
            new.append(_span(place, before._replace(state=State.UNOBSERVED), at, look.now))
        elif seen == before:
            del starts[place]
            continue
        elif seen and read_at and (before.state, seen.state) == (State.USABLE, State.UNOBSERVED):
            at = starts[place] = min(max(started_at, read_at), look.now)
        ends.setdefault(at, []).append(pk)
    new += [_span(place, places[place][0], at, None) for place, at in starts.items()]
    if new or ends:
        with transaction.atomic():
            for at, ids in ends.items():
                Availability.objects.filter(pk__in=ids).update(ended_at=at)
            Availability.objects.bulk_create(new)


def _span(place: str, seen: Seen, start: datetime, end: datetime | None) -> Availability:
    return Availability(place=place, started_at=start, ended_at=end, **seen._asdict())


def _places(look: Look) -> Iterator[tuple[str, Seen, datetime | None]]:
    """Each with when it was last heard of. A sliced card counts once."""
    for device in look.devices:
        if device.parent_id:
            continue
        cluster, found = device.node.cluster, trouble(device)
        is_slot = device.slot is not None  # Its scheduler tells of it, with readings or without.
        if found and found[0] not in (DeviceState.OUTSIDE, DeviceState.UNKNOWN):
            state = State.UNAVAILABLE
        else:
            is_unread = (device.is_stale and not is_slot) or device.is_unknown
            state = State.UNOBSERVED if is_unread else State.USABLE
        state = State.UNOBSERVED if cluster.is_stale else state
        seen = Seen(cluster.name, device.charged_model, 1, device.simulated, state)
        yield card_place(device.pk), seen, cluster.polled_at if is_slot else device.read_at
    listed = {device.node_id for device in look.devices}
    for node in look.nodes:
        if node.pk not in listed and (count := node.total.get(GPU)):
            cluster = node.cluster
            state = State.UNAVAILABLE if node_trouble(node) else State.USABLE
            state = State.UNOBSERVED if cluster.is_stale else state
            seen = Seen(cluster.name, "", count, cluster.shows_simulation, state)
            yield f"node-{node.pk}", seen, cluster.polled_at
