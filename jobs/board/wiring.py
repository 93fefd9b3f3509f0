"""Lays out a node's topology for its page: a ring of cards, and the whole table of links."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from devices.topology import Topology
from jobs.board.slots import Slot

SIZE, RADIUS = 320, 128
MOST_IN_RING = 16
MEANINGS = {
    "NV": "NVLink; the number is how many links are bonded",
    "PIX": "At most one PCIe bridge between them",
    "PXB": "Several PCIe bridges, but not the CPU",
    "PHB": "Through a PCIe host bridge, usually the CPU",
    "NODE": "Between host bridges of one NUMA node",
    "SYS": "Between NUMA nodes: the slowest",
}


@dataclass(frozen=True)
class Link:
    name: str

    @property
    def kind(self) -> str:
        return "NV" if self.lanes else self.name

    @property
    def lanes(self) -> int:
        return int(match[1]) if (match := re.fullmatch(r"NV([0-9]{1,4})", self.name)) else 0

    @property
    def closeness(self) -> str:
        return "direct" if self.lanes else "near" if self.name in ("PIX", "PXB") else "far"


@dataclass(frozen=True)
class Point:
    slot: Slot
    x: int
    y: int


@dataclass(frozen=True)
class Row:
    name: str
    links: list[Link | None]
    numa: str = ""
    cpus: str = ""


@dataclass(frozen=True)
class Wiring:
    cards: list[Slot]
    points: list[Point]
    lines: list[tuple[Point, Point, Link, int]]  # The last is the line's width.
    rows: list[Row]
    meanings: dict[str, str]


def wiring_of(topology: Topology, slots: Sequence[Slot]) -> Wiring | None:
    wired = {*topology.links, *(other for links in topology.links.values() for other in links)}
    wired |= {card for links in topology.nics.values() for card in links}
    if not (cards := [slot for slot in slots if slot.device.uuid in wired]):
        return None
    uuids = [slot.device.uuid for slot in cards]
    rows = [
        Row(
            slot.device.label,
            [None if other == uuid else _link(topology.link(uuid, other)) for other in uuids],
            topology.numa.get(uuid, ""),
            topology.cpus.get(uuid, ""),
        )
        for slot, uuid in zip(cards, uuids, strict=True)
    ]
    rows += [Row(nic, [_link(to.get(u)) for u in uuids]) for nic, to in topology.nics.items()]
    kinds = {link.kind for row in rows for link in row.links if link}
    points = _ring(cards) if 1 < len(cards) <= MOST_IN_RING else []
    drawn = [
        (one, two, link)
        for (i, one), (j, two) in combinations(enumerate(points), 2)
        if (link := rows[i].links[j]) and link.closeness != "far"
    ]
    fewest = min((link.lanes for *_, link in drawn if link.lanes), default=0)
    lines = [(one, two, link, _width(link, fewest)) for one, two, link in drawn]
    return Wiring(cards, points, lines, rows, {k: v for k, v in MEANINGS.items() if k in kinds})


def _width(link: Link, fewest_lanes: int) -> int:
    return 4 if link.lanes > fewest_lanes else 2 if link.lanes else 1


def _link(name: str | None) -> Link | None:
    return Link(name) if name else None


def _ring(cards: list[Slot]) -> list[Point]:
    """The first half goes down the left, which on most machines is one CPU's cards."""
    points = []
    for place, slot in enumerate(cards):
        angle = math.tau * (place + 0.5) / len(cards)
        x, y = SIZE / 2 - RADIUS * math.sin(angle), SIZE / 2 - RADIUS * math.cos(angle)
        points.append(Point(slot, round(x), round(y)))
    return points
