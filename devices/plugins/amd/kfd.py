"""The cards as ROCm's kernel driver lists them. That is where ROCr gets its UUIDs and its order."""

import contextlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

NODES = Path("/sys/class/kfd/kfd/topology/nodes")


@dataclass(frozen=True)
class Node:
    position: int  # Among the GPUs.
    unique_id: int  # 0 where the card has none, or shares it with another node.


def nodes() -> dict[int, Node]:
    properties = []
    for folder in sorted(NODES.glob("[0-9]*"), key=lambda path: (len(path.name), path.name)):
        with contextlib.suppress(OSError):  # A device cgroup denies the portal this card.
            properties.append((folder / "properties").read_text())
    return nodes_with(properties)


def nodes_with(properties: Iterable[str]) -> dict[int, Node]:
    """By the minor number of the render node."""
    ids = {}
    for text in properties:
        facts = dict(re.findall(r"\b(\w+) (\d{1,20})", text))
        if minor := int(facts.get("drm_render_minor", 0)):  # A CPU has none.
            ids[minor] = int(facts.get("unique_id", 0))
    counts = Counter(ids.values())
    return {
        minor: Node(position, unique_id if counts[unique_id] == 1 else 0)
        for position, (minor, unique_id) in enumerate(ids.items())
    }
