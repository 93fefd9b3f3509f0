"""How a machine's cards are wired to each other."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Placement = Literal["pack", "spread"]


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Cards go by UUID, and links by the names in `nvidia-smi topo -m`, such as NV2 or SYS."""

    links: dict[str, dict[str, str]] = field(default_factory=dict)  # Card, other card, link.
    nics: dict[str, dict[str, str]] = field(default_factory=dict)  # Network card, card, link.
    cpus: dict[str, str] = field(default_factory=dict)  # Each card's nearest, as in "0-19,40-59".
    numa: dict[str, str] = field(default_factory=dict)  # Each card's NUMA node.

    def link(self, card: str, other: str) -> str | None:
        return self.links.get(card, {}).get(other) or self.links.get(other, {}).get(card)


def merged(parts: Iterable[Topology]) -> Topology:
    whole = Topology()
    for part in parts:
        whole.links.update(part.links)
        whole.cpus.update(part.cpus)
        whole.numa.update(part.numa)
        for nic, links in part.nics.items():
            whole.nics.setdefault(nic, {}).update(links)
    return whole
