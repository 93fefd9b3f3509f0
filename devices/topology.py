"""How a machine's cards are wired to each other, and which of them belong together."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from devices.errors import Unreachable

Placement = Literal["pack", "spread"]

# In NVIDIA's order, nearest first. A bond of n NVLinks costs 1/n of ONE_NVLINK.
ONE_NVLINK = 100
FARTHEST = 600
COSTS = {"XGMI": 50, "PIX": 200, "PXB": 300, "PHB": 400, "NODE": 500, "PCIE": 500}
# Every set is tried where there are no more than this: 8 out of 16 cards is 12,870 sets.
MOST_SETS = 15_000
MOST_CARDS = 64  # The work grows with their square, so any more free ones are passed over.


@dataclass(frozen=True, kw_only=True)
class Topology:
    """Cards go by UUID, and links by the names in `nvidia-smi topo -m`, such as NV2 or SYS."""

    links: dict[str, dict[str, str]] = field(default_factory=dict)  # Card, other card, link.
    nics: dict[str, dict[str, str]] = field(default_factory=dict)  # Network card, card, link.
    cpus: dict[str, str] = field(default_factory=dict)  # Each card's nearest, as in "0-19,40-59".
    numa: dict[str, str] = field(default_factory=dict)  # Each card's NUMA node.

    def link(self, card: str, other: str) -> str | None:
        return self.links.get(card, {}).get(other) or self.links.get(other, {}).get(card)

    def cost(self, card: str, other: str) -> int:
        return 0 if card == other else link_cost(self.link(card, other))


def link_cost(link: str | None) -> int:
    """SYS, its old name SOC, and whatever is unknown count as the farthest."""
    if bond := re.fullmatch(r"NV([1-9]\d{0,2})", link or ""):
        return max(1, ONE_NVLINK // int(bond[1]))
    return COSTS.get(link or "", FARTHEST)


def merged(parts: Iterable[Topology]) -> Topology:
    whole = Topology()
    for part in parts:
        whole.links.update(part.links)
        whole.cpus.update(part.cpus)
        whole.numa.update(part.numa)
        for nic, links in part.nics.items():
            whole.nics.setdefault(nic, {}).update(links)
    return whole


def parse_matrix(text: str, uuids: Mapping[int, str]) -> Topology:
    """Read `nvidia-smi topo -m`, given the cards' UUIDs by index."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text)
    lines = [words for line in text.splitlines() if (words := line.split())]
    header = next((words for words in lines if re.fullmatch(r"GPU\d+", words[0])), None)
    if not header or "X" in header:
        raise Unreachable(f"nvidia-smi gave no topology: {text[:200].strip() or 'no output'}")
    columns = header[: header.index("CPU")] if "CPU" in header else header
    cards = {f"GPU{index}": uuid for index, uuid in uuids.items()}
    nic_names = dict(re.findall(r"^\s*(NIC\d+): (\S+)", text, re.MULTILINE))
    topology = Topology()
    for name, *cells in lines:
        if name not in columns or "X" not in cells or len(cells) < len(columns):
            continue
        row = zip(columns, cells, strict=False)
        links = {cards[other]: link for other, link in row if other in cards and other != name}
        if name in cards:
            topology.links[cards[name]] = links
            nearest = zip((topology.cpus, topology.numa), cells[len(columns) :], strict=False)
            for table, value in nearest:
                if value[0].isdecimal():
                    table[cards[name]] = value
        elif not re.fullmatch(r"GPU\d+", name):
            topology.nics[nic_names.get(name, name)] = links
    return topology


def pick(
    topology: Topology,
    free: Sequence[str],
    count: int,
    placement: Placement,
    beside: Sequence[str] = (),
) -> list[int]:
    """The positions in `free` of the set whose links add up to the least cost, or the most.

    Links to `beside`, the cards that the job already has, count too. Of equal sets, the one that
    leaves the best-connected cards free wins, then the earliest. A card may be listed several
    times, once for each free slice.
    """
    free = free[: max(count, MOST_CARDS)]
    if count == len(free):
        return list(range(count))
    sign = 1 if placement == "pack" else -1
    costs = [[topology.cost(card, other) for other in free] for card in free]
    # One integer orders by the set's cost, and only then by how remote its cards are.
    scale = sign * (sum(map(sum, costs)) + 1)
    pairs = [[scale * cost for cost in row] for row in costs]
    singles = [
        scale * sum(topology.cost(card, other) for other in beside) - sum(row)
        for card, row in zip(free, costs, strict=True)
    ]
    if math.comb(len(free), count) <= MOST_SETS and count <= 16:
        return _best(pairs, singles, count, 0)[1]
    return min(_grown(pairs, singles, count, seed) for seed in range(len(free)))[1]


def _best(
    pairs: list[list[int]], added: list[int], count: int, first: int
) -> tuple[int, list[int]]:
    """`added` is what each card would add to the set so far. Those before `first` are decided."""
    if count == 1:
        least = min(added[first:])
        return least, [added.index(least, first)]
    options = []
    for card in range(first, len(pairs) - count + 1):
        then = [so_far + more for so_far, more in zip(added, pairs[card], strict=True)]
        cost, others = _best(pairs, then, count - 1, card + 1)
        options.append((added[card] + cost, [card, *others]))
    return min(options)


def _grown(
    pairs: list[list[int]], singles: list[int], count: int, seed: int
) -> tuple[int, list[int]]:
    added, total, chosen = dict(enumerate(singles)), 0, list[int]()
    while len(chosen) < count:
        card = min(added, key=added.__getitem__) if chosen else seed
        total += added.pop(card)
        chosen.append(card)
        added = {other: so_far + pairs[card][other] for other, so_far in added.items()}
    return total, sorted(chosen)
