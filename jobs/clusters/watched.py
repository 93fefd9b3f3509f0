"""Keeps the nodes and cards of a cluster that has no scheduler in step with its sources."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from datetime import datetime, timedelta
from itertools import count, groupby
from textwrap import shorten
from typing import Any

from django.db import transaction
from django.db.models import Count, Max, Q
from django.utils import timezone

from devices import bulk, health
from devices.history import MEASURES
from devices.inventory import record_nodes
from devices.models import STALE_AFTER, Change, Cluster, Device, Node
from devices.models.hardware import GONE
from devices.node_states import NodeState
from devices.plugins.base import GPU, Card
from jobs.clusters.sightings import LEAVING_SECONDS, Machine, machines_of, stored_on
from jobs.engines.backend import Finding
from jobs.engines.inventory import device_name
from jobs.engines.sources.base import Answer, Holder, HostReading
from jobs.engines.sources.merging import merged, short_name

# A machine's cards are unknown as soon as it is silent. After this long, admins are told.
LOST_AFTER_SECONDS = 45
MOST_MISSING = 64  # Cards on one machine. More come only of a source that makes UUIDs up.
SAME_STAY = timedelta(minutes=15)  # Whoever is still on a card after a shorter silence never left.
ELSEWHERE = "The cluster {} has the same cards, and they count there."
ANSWERING = {"state": NodeState.RUNNING, "reported_state": "", "silent_since": None}
BLANK = dict.fromkeys([*MEASURES, "processes", "quiet_since"])
OUT = (NodeState.GONE, NodeState.REMOVED)


def record_answers(
    cluster: Cluster,
    addresses: Sequence[str],
    answers: Mapping[str, Answer],
    fresh: Collection[str],
) -> None:
    """`answers` are the latest of each source, and `fresh` those that have yet to be stored.

    The caller holds `writing_nodes`.
    """
    nodes = list(cluster.nodes.order_by("pk"))
    cards = Device.objects.filter(node__cluster=cluster, parent=None, retired=False).order_by()
    missing = cards.exclude(missing_since=None).values_list("node").annotate(Count("pk"))
    full = {node for node, number in missing if number >= MOST_MISSING}
    machines = machines_of(nodes, addresses, answers, fresh, full)
    touched = [
        machine
        for machine in machines
        if not machine.node
        or any(each.address in fresh for each in machine.sightings)
        or machine.node.sightings != [each.as_stored() for each in machine.sightings]
    ]
    with transaction.atomic():
        unseen = set(nodes) - {machine.node for machine in machines}
        dropped = _drop([node for node in unseen if node.state != NodeState.GONE or node.sightings])
        _name(cluster, touched, {node.name for node in nodes} - dropped)
    _Recording(cluster, touched).write()
    _note_cluster(cluster, addresses, answers, fresh)


def _drop(nodes: list[Node]) -> set[str]:
    """Take off the board those that no source stands for. Return the names that become free."""
    if not nodes:
        return set()
    rows = Node.objects.filter(pk__in=[node.pk for node in nodes])
    rows.update(**GONE, sightings=[], unlisted_since=timezone.now())
    Device.objects.filter(node__in=rows).update(retired=True)
    never_read = rows.filter(devices=None)
    names = set(never_read.values_list("name", flat=True))
    never_read.delete()
    return names


def _name(cluster: Cluster, machines: list[Machine], taken: set[str]) -> None:
    """Also gives each new machine its node."""
    new = {}
    for machine in machines:
        name = machine.name[:240]
        if not machine.node:
            names = (f"{name} ({n})" if n > 1 else name for n in count(1))
            name = next(each for each in names if each not in taken)
            new[name] = machine
        elif name not in taken:
            machine.node.name = name
            machine.node.save(update_fields=["name"])
        taken.add(name)
    bulk.create(Node, [Node(cluster=cluster, name=name) for name in new])
    for node in cluster.nodes.filter(name__in=new) if new else ():
        new[node.name].node = node


class _Recording:
    """Worked out beforehand, so that the transactions are short."""

    def __init__(self, cluster: Cluster, machines: list[Machine]) -> None:
        self.cluster, self.now = cluster, timezone.now()
        self.nodes: list[bulk.Update] = []
        self.changes: list[Change] = []
        self.cards_on: dict[Node, list[Card]] = {}
        self.holders: dict[str, Sequence[Holder]] = {}
        self.fallen_silent: list[Node] = []
        self.given_up: set[str] = set()  # Cards that only a source that was removed told of.
        self.spared: set[str] = set()  # Cards that only a silent source tells of.
        self.half_read: set[str] = set()  # Cards of which one source is silent, and another not.
        self.in_doubt: set[str] = set()  # Those of them for which that began a moment ago.
        self.elsewhere = _counted_elsewhere(cluster, machines)
        for machine in machines:
            self._add(machine)

    def _add(self, machine: Machine) -> None:
        node, sightings = machine.node, machine.sightings
        assert node
        kept = {each.address for each in sightings}
        listed = {uuid for each in sightings for uuid in each.cards}
        earlier = [each for each in stored_on(node) if each.address not in kept]
        self.given_up |= {uuid for each in earlier for uuid in each.cards} - listed
        fields: dict[str, Any] = {"sightings": [each.as_stored() for each in sightings]}
        problem = " ".join(dict.fromkeys(each.problem for each in sightings if each.problem))
        if all(each.failed_at for each in sightings):
            fields |= self._silent(node, machine, problem)
        elif listed and listed <= self.elsewhere.keys():
            fields |= GONE | {"problem": ELSEWHERE.format(self.elsewhere[min(listed)])}
        # Just after a start, one source alone would seem to deny what the other had said.
        elif all(each.reading or each.failed_at for each in sightings):
            fields |= ANSWERING | {"problem": problem, "retired": False}
            self._read(node, machine)
        self.nodes.append((node.pk, bulk.differing(node, fields)))

    def _silent(self, node: Node, machine: Machine, problem: str) -> dict[str, Any]:
        if node.retired or (node.state == NodeState.GONE and node.problem):
            return {}
        since = node.silent_since
        if not since:
            self.fallen_silent.append(node)
            since = node.devices.aggregate(at=Max("read_at"))["at"] or self.now
        failed_at = max(each.failed_at or 0 for each in machine.sightings)
        wait = LOST_AFTER_SECONDS + LEAVING_SECONDS * all(each.target for each in machine.sightings)
        is_lost = node.state == NodeState.LOST or time.time() - failed_at >= wait
        if is_lost and node.state != NodeState.LOST:
            text = f"It has been silent since {timezone.localtime(since):%Y-%m-%d %H:%M}. {problem}"
            self.changes.append(Change(node=node, kind=Change.Kind.STATE, text=text))
        state = NodeState.LOST if is_lost else NodeState.RUNNING
        return {
            "state": state,
            "reported_state": "silent",
            "silent_since": since,
            "problem": problem,
        }

    def _read(self, node: Node, machine: Machine) -> None:
        if node.state == NodeState.LOST:
            self.changes.append(Change(node=node, kind=Change.Kind.STATE, text="It answers again."))
        node.cluster = self.cluster
        reading = merged([each.reading for each in machine.sightings if each.reading])
        cards = [c for c in reading.cards if (c.parent or c.uuid) not in self.elsewhere]
        cards = [_without_bystanders_names(card, reading) for card in cards]
        if self.cluster.has_simulated_devices:
            cards = [replace(card, simulated=True) for card in cards]
        self.cards_on[node] = cards
        self.holders |= holders_in(reading)
        answering = {each.address for each in machine.sightings if each.reading}
        expected = {u for each in stored_on(node) if each.address in answering for u in each.cards}
        for each in machine.sightings:
            if each.reading and each.problem:
                self.spared |= set(filter(each.reading.why_unread, each.cards))
                if not any(e.problem for e in stored_on(node) if e.address == each.address):
                    kind = Change.Kind.UNHEALTHY
                    self.changes.append(Change(node=node, kind=kind, text=each.problem))
            elif each.failed_at and each.cards:
                self.spared |= set(each.cards) - expected
                own = {card.uuid for card in cards if (card.parent or card.uuid) in each.cards}
                self.half_read |= own
                if time.time() - each.failed_at < STALE_AFTER.total_seconds():
                    self.in_doubt |= own

    def write(self) -> None:
        devices = Device.objects.filter(node__cluster=self.cluster)
        if self.given_up:
            devices.filter(_with_slices(self.given_up)).update(retired=True)
        if self.cards_on:
            record_nodes(
                self.cards_on,
                self.cluster.engine,
                held=self.holders,
                unread=self.half_read,
                spared=self.spared,
                amend=self._amend,
            )
        with transaction.atomic():
            if self.fallen_silent:
                devices.filter(node__in=self.fallen_silent).update(**BLANK)
            if unread := self.spared - self.holders.keys():
                devices.filter(_with_slices(unread)).update(**BLANK, holders=[])
            bulk.update(Node, self.nodes)
            bulk.create(Change, self.changes)

    def _amend(self, card: Card, before: Device | None) -> dict[str, Any]:
        is_recent = before and before.read_at and self.now - before.read_at < SAME_STAY
        earlier = (before.holders if before and is_recent else None) or []
        since = {(each["id"], each["user"]): each["since"] for each in earlier}
        holders = [
            asdict(each) | {"since": since.get((each.id, each.user), self.now.timestamp())}
            for each in self.holders[card.uuid]
        ]
        fields: dict[str, Any] = {"holders": holders, "application": ""}
        if before and card.uuid in self.half_read:
            fields |= {name: getattr(before, name) for name in ("model", "index", "minor")}
            fields["memory_mib"] = before.memory_mib or card.memory_mib
        if earlier and card.uuid in self.in_doubt and (holders or earlier[0]["id"]):
            fields["holders"] = earlier
        return fields


def _with_slices(uuids: Collection[str]) -> Q:
    return Q(uuid__in=uuids) | Q(parent__uuid__in=uuids)


def holders_in(reading: HostReading) -> dict[str, Sequence[Holder]]:
    """Of every card: the work that a source names, or else whoever computes on it."""
    found: dict[str, Sequence[Holder]] = {}
    with_slices = {card.parent for card in reading.cards}
    for card in reading.cards:
        # Such a card's processes are its slices', and work that has all of it has those too.
        is_covered = card.uuid in with_slices or bool(reading.holders.get(card.parent))
        users = [] if is_covered else _users(card, reading)
        if named := () if card.parent and is_covered else reading.holders.get(card.uuid):
            user = users[0] if len(users) == len(named) == 1 else ""
            alike = {e.id: e if e.user or e.group else replace(e, user=user) for e in named}
            found[card.uuid] = [alike[each] for each in sorted(alike)]
        else:
            found[card.uuid] = [Holder("", "", user) for user in users]
    return found


def _users(card: Card, host: HostReading) -> list[str]:
    """An empty name is that of someone who cannot be told."""
    reading = card.reading
    is_working = not reading.processes and (reading.utilization or 0) >= health.OUTSIDE_PERCENT
    if not (is_working or health.is_occupied(reading)):
        return []
    return health.users_of(reading, lambda pid: host.users.get(pid, "")) or [""]


def _without_bystanders_names(card: Card, host: HostReading) -> Card:
    """Names are shown to a card's holders, and a small process makes nobody one of them."""
    if not card.reading.processes:
        return card
    users = health.users_of(card.reading, lambda pid: host.users.get(pid, ""))
    processes = tuple(
        each
        if each.graphics_only or host.users.get(each.pid, "") in users
        else replace(each, name="")
        for each in card.reading.processes
    )
    return replace(card, reading=replace(card.reading, processes=processes))


def _counted_elsewhere(cluster: Cluster, machines: list[Machine]) -> dict[str, str]:
    """The other cluster that has each card. One that is only watched keeps it until it is lost."""
    cards = [{uuid for each in machine.sightings for uuid in each.cards} for machine in machines]
    others = Node.objects.exclude(cluster=cluster).exclude(state__in=OUT)
    if not (any(cards) and others.exists()):
        return {}
    present = Device.objects.filter(uuid__in=set().union(*cards), node__in=others, retired=False)
    held = present.exclude(holders__isnull=False, node__state=NodeState.LOST)
    found = dict(held.filter(missing_since=None).values_list("uuid", "node__cluster__name"))
    # A scheduler that knows its cards only by their places can be told by name and number alone.
    names = [{n for e in each.sightings for n in (e.host, short_name(e.host))} for each in machines]
    scheduled = others.filter(name__in=set().union(*names)).exclude(total={})
    for node in scheduled.select_related("cluster").prefetch_related("devices"):
        unproven = device_name(node.cluster.name, node.name, GPU, "")
        if all(each.uuid.startswith(unproven) or each.retired for each in node.devices.all()):
            for own_names, own in zip(names, cards, strict=True):
                if node.name in own_names and len(own) == node.total.get(GPU):
                    found |= dict.fromkeys(own, node.cluster.name)
    return found


def check_counting(cluster: Cluster) -> Iterator[Finding]:
    left = cluster.nodes.filter(state=NodeState.GONE).exclude(sightings=[]).exclude(problem="")
    for problem, names in groupby(left.order_by("problem", "name"), lambda node: node.problem):
        yield Finding(
            "warning", "Not shown here", f"{shorten(', '.join(map(str, names)), 300)}: {problem}"
        )


def _note_cluster(
    cluster: Cluster,
    addresses: Sequence[str],
    answers: Mapping[str, Answer],
    fresh: Collection[str],
) -> None:
    """A source that stands for one machine has its problem shown there, unless none answers."""
    failing = [each for each in answers.values() if each.problem]
    problem = " ".join(each.problem for each in failing if not each.source.host)
    if not problem and len(failing) == len(addresses):
        problem = failing[0].problem if len(failing) == 1 else "None of its machines answers."
    news: dict[str, str | datetime] = {"problem": problem}
    if any(not each.problem for address, each in answers.items() if address in fresh):
        news["polled_at"] = timezone.now()
    Cluster.objects.in_service().filter(pk=cluster.pk).update(**news)
