"""What both of AMD's tools need, so that a card is the same whichever of them found it."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from devices.errors import Unreachable
from devices.plugins.amd import kfd
from devices.plugins.base import Card
from devices.plugins.permissions import why_closed
from devices.plugins.tools import Run
from devices.topology import Topology

PCI_DEVICES = Path("/sys/bus/pci/devices")
RENDER_NODES = Path("/dev/dri")
CONTROL_FILES = ["/dev/kfd", "/dev/dxg"]
NO_RENDER_NODE = "Its render node was not found, so a job could not be held to this card."
NOT_IN_KFD = "ROCm's kernel driver, KFD, does not offer this card. `dmesg | grep kfd` may say why."


def ask(run: Run, tool: str, *options: str, tolerated_codes: Sequence[int] = ()) -> Any:
    output = run(tool, *options, "--json", tolerated_codes=tolerated_codes)
    text = output.decode(errors="replace")
    # Warnings may stand round the answer.
    if start := re.search(r"^[^\S\n]*([\[{])(?=\s*[\]{}\"])", text, re.MULTILINE):
        with contextlib.suppress(RecursionError, ValueError):
            return json.JSONDecoder().raw_decode(text, start.start(1))[0]
    raise Unreachable(f"{tool} did not answer in JSON: {text[:200].strip() or 'no output'}")


def text(*values: object) -> str:
    """The first that says anything."""
    found = (str(value).strip() for value in values if value is not None)
    return next((value for value in found if value not in ("", "N/A")), "")


def identified(cards: Sequence[Card]) -> list[Card]:
    """From cards that have their serial number, if any, in place of a UUID."""
    serials = Counter(card.uuid for card in cards)
    known = kfd.nodes()
    return [_identified(card, known, is_unique=serials[card.uuid] == 1) for card in cards]


def _identified(card: Card, known: Mapping[int, kfd.Node], *, is_unique: bool) -> Card:
    bus = card.details["bus"].lower()
    nodes = sorted((PCI_DEVICES / bus / "drm").glob("renderD*")) if bus else []
    minor = int(nodes[0].name.removeprefix("renderD")) if nodes else None
    render_node = str(RENDER_NODES / nodes[0].name) if nodes else ""
    uuid = by_serial = uuid_of(card, None, is_unique=is_unique)
    details, unusable = card.details | {"render_node": render_node}, ""
    if node := known.get(minor or 0):
        uuid = uuid_of(card, node, is_unique=is_unique)
        details["position"] = str(node.position)
    elif nodes and known:
        unusable = NOT_IN_KFD
    # Where there are no render nodes at all, as under WSL, there is nothing to tell apart.
    elif not nodes and any(RENDER_NODES.glob("renderD*")):
        unusable = NO_RENDER_NODE
    return replace(
        card,
        uuid=uuid,
        formerly="" if uuid == by_serial else by_serial,
        minor=minor,
        unusable=unusable or why_closed([*CONTROL_FILES, render_node]),
        details=details,
    )


def uuid_of(card: Card, node: kfd.Node | None, *, is_unique: bool) -> str:
    """As ROCR_VISIBLE_DEVICES takes it. Many desktop cards have no id, only their slot."""
    has_serial = is_unique and re.fullmatch(r"(0x)?[0-9a-fA-F]{1,16}", card.uuid)
    serial = int(card.uuid, 16) if has_serial else 0
    # ROCr goes by KFD's id, which on newer drivers is not always the serial number.
    number = node.unique_id if node else serial
    return f"GPU-{number:016x}" if number else f"AMD-{card.details['bus'].lower() or card.index}"


def wiring(
    cards: Sequence[Card], kinds: Mapping[tuple[int, int], str], numa: Mapping[int, str]
) -> Topology:
    """The tools say only XGMI or PCIE. The NUMA nodes tell a short PCIe path from a long one."""
    uuids = {card.index: card.uuid for card in cards}
    topology = Topology(numa={uuids[n]: node for n, node in numa.items() if node and n in uuids})
    for (one, other), kind in kinds.items():
        if one == other or one not in uuids or other not in uuids or not text(kind):
            continue
        if kind == "PCIE" and numa.get(one) and numa.get(other):
            kind = "NODE" if numa[one] == numa[other] else "SYS"
        topology.links.setdefault(uuids[one], {})[uuids[other]] = kind
        topology.links.setdefault(uuids[other], {})[uuids[one]] = kind
    return topology
