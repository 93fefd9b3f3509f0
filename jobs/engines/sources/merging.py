"""Makes one reading of what several sources say of a machine. Its cards tell which machine it is.

Names cannot: one source has it in full, another has its address, and a third its exporter's pod.
"""

import ipaddress
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import TypeVar

from devices.plugins.base import Card, Reading
from jobs.engines.sources.base import Holder, HostReading

T = TypeVar("T", Card, Reading)


def by_machine(cards: Sequence[Iterable[str]]) -> list[list[int]]:
    """The places of these lists of UUIDs, together where they share one, and in their order."""
    leaders, first_seen = list(range(len(cards))), dict[str, int]()

    def leader(place: int) -> int:
        while leaders[place] != place:
            place = leaders[place]
        return place

    for place, uuids in enumerate(cards):
        for other in {first_seen.setdefault(uuid, place) for uuid in uuids}:
            one, two = sorted((leader(other), leader(place)))
            leaders[two] = one
    groups = defaultdict(list)
    for place in range(len(cards)):
        groups[leader(place)].append(place)
    return list(groups.values())


def is_address(host: str) -> bool:
    try:
        return bool(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        return False


def short_name(host: str) -> str:
    return host if is_address(host) else host.lower().partition(".")[0]


def merged(readings: Sequence[HostReading]) -> HostReading:
    """Each figure comes from the first that has it."""
    if len(readings) == 1:
        return readings[0]
    cards: dict[str, Card] = {}
    holders: dict[str, Sequence[Holder]] = {}
    for reading in readings:
        earlier = [card for card in cards.values() if card.parent]
        for card in reading.cards:
            uuid = card.uuid
            # Not every source knows a slice's UUID, so a card's slices all come from one.
            if twins := [each for each in earlier if each.parent == card.parent]:
                instance = card.details.get("gi")
                alike = [e.uuid for e in twins if instance and e.details.get("gi") == instance]
                uuids = [uuid] if uuid in cards else alike or [card.parent]
            else:
                uuids, cards[uuid] = [uuid], _card(cards[uuid], card) if uuid in cards else card
            for each in uuids if reading.holders.get(uuid) else ():
                holders.setdefault(each, reading.holders[uuid])
    users = {pid: user for each in reversed(readings) for pid, user in each.users.items()}
    failed = {uuids: why for each in readings for uuids, why in each.failed_tools.items()}
    return HostReading(readings[0].host, [*cards.values()], holders, users, failed_tools=failed)


def _card(first: Card, second: Card) -> Card:
    faults = {fault.kind: fault for fault in (*second.reading.faults, *first.reading.faults)}
    reading = replace(_completed(first.reading, second.reading), faults=tuple(faults.values()))
    return replace(_completed(first, second), reading=reading, sliced=first.sliced or second.sliced)


def _completed(first: T, second: T) -> T:
    lacking = [each.name for each in fields(first) if getattr(first, each.name) is None]
    return replace(first, **{name: getattr(second, name) for name in lacking})
