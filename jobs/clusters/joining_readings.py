"""Adds what sources read to the cards of a cluster that has a scheduler.

Where it is not certain whose use a reading shows, the card is left unmeasured.
"""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from django.db import transaction
from django.db.models import Q

from devices import health
from devices.models import Change, Cluster, Device, Node
from devices.node_states import NodeState
from devices.plugins.base import GPU, Card, Reading
from jobs.clusters.backends import last_poll, traits_of
from jobs.clusters.measuring import Readings
from jobs.clusters.proving_cards import Seating, Witness
from jobs.clusters.slots import UNREAD, has_one_holder
from jobs.engines.backend import Finding
from jobs.engines.inventory import device_name
from jobs.engines.sources.base import HostReading
from jobs.engines.sources.merging import short_name
from jobs.models import Allocation

# Work starts before a poll shows it, and Prometheus shows it for a while after it has ended.
UNCLAIMED_FOR = timedelta(minutes=2)
MOST_NAMED = 10
# Polls wait meanwhile, and one answer may bring thousands of new cards. The rest wait for the next.
PROVING_SECONDS = 2.0

Evidence = tuple[list[str], list[int]]  # Cards, and the slots that they are in.


def join_readings(cluster: Cluster, hosts: Sequence[HostReading]) -> None:
    """Each machine comes once, with all of its cards. The caller holds `writing_nodes`."""
    hosts = [host for host in hosts if not host.problem]
    nodes, readings = _nodes(cluster), Readings()
    by_name = _by_name(nodes.values(), hosts)
    uuids = [card.uuid for n, host in enumerate(hosts) if n not in by_name for card in host.cards]
    known = Device.objects.filter(node__cluster=cluster, resource=GPU, retired=False).order_by()
    with_cards = known.filter(uuid__in=uuids).values("node")
    devices = defaultdict(list)
    for device in known.filter(Q(node__in=by_name.values()) | Q(node__in=with_cards)):
        if device.node_id in nodes:
            device.node = nodes[device.node_id]
            devices[device.node_id].append(device)
    owners = {device.uuid: device.node for own in devices.values() for device in own}
    held = set(Allocation.objects.open().values_list("device", flat=True))
    seen, joined = last_poll(cluster), set()
    deadline, is_late = time.monotonic() + PROVING_SECONDS, False
    for n, host in enumerate(hosts):
        # A name that is no node's, such as an address, proves nothing of a node's other cards.
        node = by_name.get(n) or next(
            (owners[c.uuid] for c in host.cards if c.uuid in owners), None
        )
        if not node or node in joined or _is_another(host, own := devices[node.pk]):
            continue
        joined.add(node)
        if n in by_name and (slots := {d.slot: d for d in own if d.slot is not None}):
            seating = Seating(node, slots)
            if news := _news(seating, host, follow_bus=bool(seen and seen.slots_follow_bus)):
                if is_late:
                    continue
                before = _proven(seating)
                with transaction.atomic():
                    for cards, among in news:
                        seating.prove(cards, among, Witness.SOURCE)
                # Cards that can never be proven must not use up every turn.
                is_late = time.monotonic() > deadline and _proven(seating) != before
            own = list(seating.devices.values())
        _read(readings, own, host, held, is_named=n in by_name)
    readings.write()


def _nodes(cluster: Cluster) -> dict[int, Node]:
    nodes = cluster.nodes.exclude(state=NodeState.GONE).only("name", "cluster", "total").order_by()
    return {node.pk: node for node in nodes}


def _by_name(nodes: Iterable[Node], hosts: Sequence[HostReading]) -> dict[int, Node]:
    """By the place of the host. Either may leave out the domain, if no doubt comes of it."""
    alike, found = defaultdict(list), {}
    for node in nodes:
        alike[short_name(node.name)].append(node)
    for n, host in enumerate(hosts):
        name = re.sub(r"^([^:]*|\[.*\]):\d+$", r"\1", host.host).lower().removesuffix(".")
        near = alike[short_name(name)]
        same = [node for node in near if node.name.lower() == name]
        same = same or [node for node in near if not ("." in name and "." in node.name)]
        if len(same) == 1:
            found[n] = same[0]
    counts = Counter(found.values())
    return {n: node for n, node in found.items() if counts[node] == 1}


def _is_another(host: HostReading, devices: list[Device]) -> bool:
    """Whether it only shares its name with the machine whose cards are being read as these."""
    read = {each.uuid for each in devices if each.is_sourced and not _is_by_minor(each)}
    return bool(read and host.cards) and read.isdisjoint(card.uuid for card in host.cards)


def _is_by_minor(device: Device) -> bool:
    """Its scheduler knows its device file, and no UUID."""
    node = device.node
    name = device_name(node.cluster.name, node.name, GPU, str(device.minor))
    return device.slot is None and device.uuid == name


def _by_minor(host: HostReading) -> dict[int | None, Card]:
    """A slice shares its card's file, and each vendor has numbers of its own."""
    whole = [card for card in host.cards if not (card.parent or card.sliced)]
    counts = Counter(card.minor for card in whole)
    return {
        card.minor: card for card in whole if card.minor is not None and counts[card.minor] == 1
    }


def _news(seating: Seating, host: HostReading, *, follow_bus: bool) -> list[Evidence]:
    def is_news(uuids: list[str], among: list[int]) -> bool:
        there = [seating.devices[n] for n in among]
        is_narrower = any(not set(each.possible_slots) <= set(among) for each in there)
        return is_narrower or {each.uuid for each in there} != set(uuids)

    evidence = _evidence(seating.devices, host, follow_bus=follow_bus)
    return [each for each in evidence if is_news(*each)]


def _proven(seating: Seating) -> set[str]:
    return {device.uuid for device in seating.devices.values()}


def _evidence(
    devices: dict[int, Device], host: HostReading, *, follow_bus: bool
) -> Iterator[Evidence]:
    files, models = _by_minor(host), {card.model for card in host.cards}
    if by_file := {n: files[d.minor] for n, d in devices.items() if d.minor in files}:
        yield from (([card.uuid], [n]) for n, card in by_file.items())
        return
    if any(card.sliced for card in host.cards):  # Not every source knows a slice's UUID.
        return
    if len(host.cards) == len(devices) and len(models) == 1:
        by_index = {card.index: card for card in host.cards}
        is_amd = "bus" in host.cards[0].details  # Its tools and its runtime count differently.
        if follow_bus and not is_amd and by_index.keys() == devices.keys():
            yield from (([by_index[n].uuid], [n]) for n in sorted(devices))
            return
        yield [card.uuid for card in host.cards], sorted(devices)
    named = defaultdict(list)
    for uuid, holders in host.holders.items():
        for holder in holders:
            named[holder.id].append(uuid)
    for work, uuids in named.items():
        among = [n for n, d in devices.items() if work == d.application or work in d.sharers]
        if len(among) == len(uuids):
            yield uuids, among


def _read(
    readings: Readings, devices: list[Device], host: HostReading, held: set[int], *, is_named: bool
) -> None:
    cards, files = {card.uuid: card for card in host.cards}, _by_minor(host) if is_named else {}
    holders = {d.slot: (d.application, d.sharers) for d in devices if d.slot is not None}
    for device in devices:
        card = files.get(device.minor) if _is_by_minor(device) else cards.get(device.uuid)
        if device.slot is None and device.missing_since:  # Its scheduler's word for that stands.
            continue
        if card and has_one_holder(device.possible_slots, holders):
            _measure(readings, device, card, host, is_held=device.pk in held)
        elif card:  # Its faults are its own, whoever holds it.
            faulty = replace(card, reading=Reading(faults=card.reading.faults))
            readings.add(device, faulty, UNREAD | {"sourced_at": readings.now})
        elif host.why_unread(device.uuid):
            continue
        elif device.slot is not None and device.sourced_at and not device.missing_since:
            readings.set([device], UNREAD | {"missing_since": readings.now})
            readings.changes.append(
                Change(node=device.node, device=device, kind=Change.Kind.MISSING)
            )


def _measure(
    readings: Readings, device: Device, card: Card, host: HostReading, *, is_held: bool
) -> None:
    details = {name: text for name, text in device.details.items() if name != "unclaimed_since"}
    is_claimed = is_held or device.application or device.node.cluster.is_stale
    if is_outside := not is_claimed and health.is_occupied(card.reading):
        since = device.details.get("unclaimed_since") or readings.now.isoformat()
        details["unclaimed_since"] = since
        is_outside = readings.now - datetime.fromisoformat(since) >= UNCLAIMED_FOR
    more = {"sourced_at": readings.now, "details": details}
    readings.add(device, card, more, lambda pid: host.users.get(pid, ""), is_held=not is_outside)


def check_joining(cluster: Cluster, hosts: Sequence[HostReading]) -> Iterator[Finding]:
    """Once these readings are stored: which nodes have them, and what would join the rest."""
    nodes, scheduler = _nodes(cluster), traits_of(cluster).scheduler
    named = _by_name(nodes.values(), hosts := [host for host in hosts if not host.problem])
    devices = defaultdict(list)
    for device in Device.objects.filter(node__cluster=cluster, resource=GPU, retired=False):
        if not device.missing_since:
            devices[device.node_id].append(device)
    joined, unsure, unread = list[str](), list[str](), list[str]()
    reached = set(named.values())
    for node in (node for node in nodes.values() if node.total.get(GPU)):
        own = devices[node.pk]
        if own and all(each.is_sourced and len(each.possible_slots) <= 1 for each in own):
            joined.append(node.name)
        else:
            is_read = node in reached or any(each.is_sourced for each in own)
            (unsure if is_read else unread).append(node.name)
    if joined:
        yield Finding("ok", "Readings", f"Every card is measured on {_some(joined)}.")
    if unsure:
        advice = traits_of(cluster).proving_cards
        untold = (named[n] for n in named if not _by_minor(hosts[n]))
        if any(
            d.minor is not None for node in untold if node.name in unsure for d in devices[node.pk]
        ):
            advice = "Have dcgm-exporter give DCGM_FI_DEV_MINOR_NUMBER, or read them by ssh."
        yield Finding(
            "warning",
            "Readings",
            f"On {_some(unsure)}, it is not proven which card {scheduler} gives to whom, so some "
            f"use is not measured. {advice}".strip(),
        )
    if unread:
        uuids = {device.uuid for own in devices.values() for device in own}
        strays = [
            host.host
            for n, host in enumerate(hosts)
            if n not in named and host.cards and uuids.isdisjoint(c.uuid for c in host.cards)
        ]
        advice = "Add them to --ssh or --exporters, or have Prometheus scrape them."
        if strays:
            advice = (
                f"Sources tell of {_some(strays)}. Have them use the names that {scheduler} does."
            )
        yield Finding("warning", "Readings", f"No source reads {_some(unread)}. {advice}")


def _some(names: list[str]) -> str:
    more = len(names) - MOST_NAMED
    return ", ".join(sorted(names)[:MOST_NAMED]) + f" and {more:,} more" * (more > 0)
