"""NVIDIA GPUs and their MIG slices, through `nvidia-smi`."""

import contextlib
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from xml.etree.ElementTree import Element

from devices.errors import Unreachable
from devices.plugins.base import GPU, Absent, Access, Card, Incomplete, Plugin
from devices.plugins.nvidia import files, mig, report
from devices.plugins.permissions import why_closed
from devices.plugins.tools import Run, ToolFailed, find_tool, run_tool
from devices.topology import Topology, parse_matrix

VISIBLE = "CUDA_VISIBLE_DEVICES"
OLD_JETSON = "This Jetson's GPU cannot be used without nvidia-smi, which comes with JetPack 6."
UNNAMEABLE = "Its UUID does not begin with GPU-, so a job could not pick it from the other cards."
# Exit codes, from nvidia-smi's manual.
NO_SUCH_CARD = (2, 6)
BROKEN_CARD = (8, 10, 15)  # A power cable, an interrupt, or off the bus.
# A lost card often ends in a general code, so the words count too.
LOST = re.compile(r"device handle|GPU is lost|fallen off", re.IGNORECASE)
MOST_CARDS = 32


class NvidiaPlugin(Plugin):
    resource = GPU

    def discover(self) -> list[Card]:
        if not find_tool("nvidia-smi"):
            if files.is_jetson():
                raise Unreachable(OLD_JETSON)
            raise Absent("nvidia-smi is not on PATH.")
        try:
            gpus = dict(enumerate(_query(run_tool)))
        except ToolFailed as failure:
            if closed := why_closed([*files.control(), *files.tegra(essential=True)]):
                raise Unreachable(f"{closed} {failure}") from failure
            raise Incomplete(str(failure), _cards(_query_each(run_tool, failure), 0)) from failure
        cards = _cards(gpus, len(gpus))
        if lost := sorted(gpus.keys() - {card.index for card in cards}):
            said = ", ".join(f"`{gpus[n].findtext('uuid', '')}` for GPU {n}" for n in lost)
            raise Incomplete(f"In place of a UUID, nvidia-smi says {said}.", cards)
        return cards

    def topology(self, cards: Sequence[Card]) -> Topology:
        whole = tuple((c.index, c.uuid) for c in cards if not c.parent and c.index is not None)
        try:
            return _topology(whole)
        except Unreachable:
            if len(whole) > 1:
                raise
            return Topology()  # Virtual machines often have none, and one card needs none.

    def access(self, cards: Sequence[Card]) -> Access:
        own = [path for card in cards for path in files.own(card)]
        if cards[0].details.get("alone"):
            mounts = list(filter(os.path.isdir, [files.TEGRA_LIBRARIES]))
            return Access([*own, *files.tegra(), *files.control()], {VISIBLE: "0"}, mounts)
        own += [path for card in cards if card.parent for path in mig.capability_files(card)]
        # Left to itself CUDA puts the fastest card first. nvidia-smi's indexes follow the bus.
        variables = {VISIBLE: ",".join(c.uuid for c in cards), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        # A slice shares its card's file with the other slices, and has no number of its own.
        order = [card.index or 0 for card in cards if card.minor is not None and not card.parent]
        numbered = {VISIBLE: order} if len(order) == len(cards) else {}
        return Access([*dict.fromkeys(own), *files.control()], variables, numbered=numbered)


def cards_elsewhere(run: Run) -> list[Card]:
    """Another machine's, less any that it has lost."""
    try:
        gpus = dict(enumerate(_query(run)))
    except ToolFailed as failure:
        gpus = _query_each(run, failure)
    return _with_slices(run, _whole(gpus))


def _query(run: Run, *options: str) -> list[Element]:
    return report.parse(report.ask(run, "-x", "-q", *options))


def _query_each(run: Run, failure_of_all: ToolFailed) -> dict[int, Element]:
    """One lost card fails the query for all, while the others still answer for themselves."""
    gpus: dict[int, Element] = {}
    for index in range(MOST_CARDS):
        try:
            gpus.update(enumerate(_query(run, "-i", str(index))[:1], start=index))
        except ToolFailed as failure:
            if failure.code in BROKEN_CARD or LOST.search(str(failure)):
                continue
            if failure.code in NO_SUCH_CARD:
                return gpus
            raise failure_of_all from failure
    if not gpus:  # It fails whatever it is asked, which says nothing about any one card.
        raise failure_of_all
    return gpus


def _cards(gpus: dict[int, Element], count: int) -> list[Card]:
    """`count` is how many the machine has, or 0 if that is not known."""
    whole = _whole(gpus)
    if whole and not os.path.exists("/dev/nvidia-uvm"):
        # CUDA makes this file on first use through a setuid helper, which no confined task
        # can run. On a machine that has just booted, nothing has done so yet.
        with contextlib.suppress(Unreachable):
            run_tool("nvidia-modprobe", "-u", "-c=0")
    return _with_slices(run_tool, [(_checked(c, is_alone=count == 1), gpu) for c, gpu in whole])


def _whole(gpus: dict[int, Element]) -> list[tuple[Card, Element]]:
    return [(card, gpu) for index, gpu in gpus.items() if (card := report.card(gpu, index))]


def _with_slices(run: Run, whole: list[tuple[Card, Element]]) -> list[Card]:
    listed = mig.listed_slices(run) if any(card.sliced for card, _ in whole) else {}
    return [
        each
        for card, gpu in whole
        for each in (mig.family(card, gpu, listed.get(card.uuid, [])) if card.sliced else [card])
    ]


def _checked(card: Card, *, is_alone: bool) -> Card:
    """With the reason, if no task could use it."""
    is_nameable, needed = card.uuid.startswith("GPU-"), [*files.own(card), *files.control()]
    # As on a Jetson, or under WSL. Whatever a task can see, the only card is number 0.
    if (
        is_alone
        and not card.sliced
        and (card.minor is None or not is_nameable or files.is_jetson())
    ):
        card = replace(card, details={"alone": "yes"})
        needed += files.tegra(essential=True)
    elif not is_nameable:
        return replace(card, unusable=card.unusable or UNNAMEABLE)
    return replace(card, unusable=card.unusable or why_closed(needed))


@lru_cache(maxsize=1)  # The query is slow, and the wiring changes only with the cards.
def _topology(cards: tuple[tuple[int, str], ...]) -> Topology:
    output = report.ask(run_tool, "topo", "-m")
    return parse_matrix(output.decode(errors="replace"), dict(cards))
