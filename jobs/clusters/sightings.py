"""Which source tells of which machine. A watched node stores its own, as `Node.sightings`."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from devices.models import Node
from jobs.engines.sources.base import Answer, HostReading
from jobs.engines.sources.merging import by_machine, is_address, merged, short_name

# A node that Kubernetes scales away is first down for a moment, and then no target any more.
LEAVING_SECONDS = 300
# A source that has named this many machines, and no longer does, may add no others.
MOST_FORMER_OF_ONE, MOST_FORMER_OF_MANY = 16, 5000
NEW_MACHINES = "{} keeps naming new machines. To start anew, remove the address and add it again."
NEW_CARDS = "It keeps naming new cards. To start anew, retire it."


@dataclass
class Sighting:
    """One machine, as one source knows it."""

    address: str
    host: str
    cards: list[str]  # Whole cards' UUIDs, as it last listed them.
    failed_at: float | None = None  # When it first gave no reading, unless it has since.
    problem: str = ""  # Without `failed_at`, why some of its cards were not read.
    target: str = ""  # As in `HostReading`.
    node: Node | None = None
    reading: HostReading | None = None  # None too if this process has yet to ask.

    def as_stored(self) -> list[Any]:
        return [self.address, self.host, self.cards, self.failed_at, self.problem, self.target]

    def failing(self, problem: str) -> "Sighting":
        return replace(self, failed_at=self.failed_at or time.time(), problem=problem)


@dataclass
class Machine:
    node: Node | None
    sightings: list[Sighting] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The same whichever sources answer just now."""
        return min(self.sightings, key=lambda each: (not each.cards, is_address(each.host))).host


def stored_on(node: Node) -> list[Sighting]:
    sightings = [Sighting(*each) for each in node.sightings]
    for each in sightings:
        each.node = node
    return sightings


def machines_of(
    nodes: Collection[Node],
    addresses: Sequence[str],
    answers: Mapping[str, Answer],
    fresh: Collection[str],
    full: Collection[int],
) -> list[Machine]:
    """Each with its sightings in the order of `addresses`. Those of other addresses are dropped.

    The nodes whose ids are in `full` get no new cards.
    """
    stored = defaultdict[str, dict[str, Sighting]](dict)
    for node in nodes:
        for each in stored_on(node):
            stored[each.address][each.host] = each
    sightings: list[Sighting] = []
    for address in addresses:
        own, answer = stored[address], answers.get(address)
        if answer and address in fresh:
            sightings += _after(answer, own, full)
            continue
        for reading in answer.hosts if answer else ():
            if (known := own.get(reading.host)) and not (known.failed_at or reading.problem):
                known.reading = reading
        sightings += own.values()
    machines, rank = _gathered(sightings, nodes), {each: n for n, each in enumerate(addresses)}
    for machine in machines:
        machine.sightings.sort(key=lambda each: (rank[each.address], each.host))
    return machines


def _after(answer: Answer, earlier: dict[str, Sighting], full: Collection[int]) -> list[Sighting]:
    source, problem = answer.source, answer.problem
    hosts = [each for each in answer.hosts if each.host]
    names = {each.host for each in hosts}
    most = MOST_FORMER_OF_ONE if source.host else MOST_FORMER_OF_MANY
    if names - earlier.keys() and len(earlier.keys() - names) >= most:
        problem = NEW_MACHINES.format(source.address)
    if problem:
        unknown = [Sighting(source.address, source.host, [])] if source.host else []
        return [each.failing(problem) for each in earlier.values() or unknown]
    found: dict[str, Sighting] = {}
    for reading in hosts:
        each = earlier.get(reading.host) or Sighting(source.address, reading.host, [])
        if reading.problem:
            found.setdefault(each.host, each.failing(reading.problem))
        elif each.node and each.node.pk in full and not _cards(reading) <= set(each.cards):
            found[each.host] = each.failing(NEW_CARDS)
        elif (twin := found.get(each.host)) and twin.reading:
            found[each.host] = _reading(each, merged([twin.reading, reading]))
        else:
            found[each.host] = _reading(each, reading)
    listed = {uuid for each in found.values() if each.reading for uuid in each.cards}
    targets = {each.target for each in answer.hosts}
    for host, each in earlier.items():
        is_due = each.failed_at and time.time() - each.failed_at >= LEAVING_SECONDS
        has_left = is_due and each.target and each.target not in targets
        if host not in found and each.cards and not has_left:
            found[host] = each.failing(f"{source.address} no longer tells of it.")
    # One whose cards are all listed under another name was renamed, as a restarted pod is.
    return [e for e in found.values() if e.reading or not (e.cards and listed.issuperset(e.cards))]


def _cards(reading: HostReading) -> set[str]:
    return {card.uuid for card in reading.cards if not card.parent}


def _reading(known: Sighting, reading: HostReading) -> Sighting:
    listed = _cards(reading)
    # Many machines have the tool of a vendor whose cards they lack, and its failure is no problem.
    unread = {u: why for u in known.cards if u not in listed and (why := reading.why_unread(u))}
    cards, problem = sorted(listed | unread.keys()), max(unread.values(), default="")
    return Sighting(
        known.address, known.host, cards, None, problem, reading.target, known.node, reading
    )


def _gathered(sightings: list[Sighting], nodes: Collection[Node]) -> list[Machine]:
    """Those that list cards now are placed by them. The rest stay put, or go by name."""
    owners = {uuid: node for node in nodes for each in stored_on(node) for uuid in each.cards}
    listing = [each for each in sightings if each.reading and each.cards]
    rest = [each for each in sightings if not (each.reading and each.cards)]
    groups = [[listing[n] for n in group] for group in by_machine([e.cards for e in listing])]
    occupied = {each.node for each in sightings if each.cards}
    vacant = {node.name: node for node in nodes if node not in occupied}
    machines: list[Machine] = []
    claimed: dict[Node, Machine] = {}

    def begin(*candidates: Node | None) -> Machine:
        node = next((each for each in candidates if each and each not in claimed), None)
        machines.append(machine := Machine(node))
        if node:
            claimed[node] = machine
        return machine

    for group in sorted(groups, key=lambda group: not any(each.node for each in group)):
        cards = {uuid for each in group for uuid in each.cards}
        votes = Counter(map(owners.get, cards))
        most = [node for node, count in votes.items() if 2 * count > len(cards)]
        earlier, named = [e.node for e in group], [vacant.get(e.host) for e in group]
        begin(*most, *earlier, *named).sightings += group
    for each in rest:
        if each.cards and each.node:
            (claimed.get(each.node) or begin(each.node)).sightings.append(each)
    by_name = {short_name(e.host): machine for machine in machines for e in machine.sightings}
    alone: dict[str, Machine] = {}
    for each in rest:
        if not (each.cards and each.node):
            # One that has lost all of its cards is still the machine that it was.
            same = each.node and claimed.get(each.node)
            twin = by_name.get(short_name(each.host))
            if twin and (each.reading or is_address(each.host)):
                twin = None
            machine = (
                same or twin or alone.get(each.host) or begin(each.node, vacant.get(each.host))
            )
            alone.setdefault(each.host, machine).sightings.append(each)
    return machines


def merged_hosts(answers: Iterable[Answer], fresh: Collection[str]) -> list[HostReading]:
    """For a cluster with a scheduler: each machine that a fresh answer has read, once."""
    read = [(a.source.address, host) for a in answers for host in a.hosts if not host.problem]
    groups = by_machine([[card.uuid for card in host.cards] for _, host in read])
    return [
        merged([read[n][1] for n in group])
        for group in groups
        if any(read[n][0] in fresh for n in group)
    ]
