"""Reads `rocm-smi --json`."""

import re
from collections.abc import Sequence
from typing import Any

from devices.errors import Unreachable
from devices.plugins.amd.common import ask, text, wiring
from devices.plugins.base import Card, Reading
from devices.plugins.numbers import number, whole
from devices.plugins.tools import Run
from devices.topology import Topology

FACTS = ("--showid", "--showproductname", "--showuniqueid", "--showbus")
READINGS = ("--showmeminfo", "vram", "--showuse", "--showtemp", "--showpower")
SOME_VALUE_UNREAD = 2  # Its exit code when a card lacks one of the sensors asked for.
LINK = re.compile(r"\(topology\) link type between drm devices (\d+) and (\d+)")


def cards(run: Run) -> list[Card]:
    found = _cards(_ask(run, *FACTS, *READINGS))
    return [_card(index, found[index]) for index in sorted(found)]


def _card(index: int, facts: dict[str, Any]) -> Card:
    total = whole(facts.get("vram total memory (b)"), most=2**50)
    used = whole(facts.get("vram total used memory (b)"), most=total or 2**50)
    sensors = (facts.get(f"temperature (sensor {name}) (c)") for name in ("edge", "junction"))
    power = (facts.get(f"{n} graphics package power (w)") for n in ("average", "current socket"))
    return Card(
        uuid=text(facts.get("unique id")),
        model=text(facts.get("card series"), facts.get("device name"), "AMD GPU"),
        index=index,
        memory_mib=total >> 20 if total else None,
        details={"tool": "rocm-smi", "bus": text(facts.get("pci bus"))},
        reading=Reading(
            utilization=number(facts.get("gpu use (%)"), most=100),
            memory_used_mib=used and used >> 20,
            temperature_c=number(*sensors, most=200),
            power_w=number(*power, most=10_000),
        ),
    )


def topology(run: Run, cards: Sequence[Card]) -> Topology:
    answer = _ask(run, "--showtopo")
    kinds = {
        (int(match[1]), int(match[2])): str(kind)
        for name, kind in answer.get("system", {}).items()
        if (match := LINK.fullmatch(name))
    }
    numa = {n: text(facts.get("(topology) numa node")) for n, facts in _cards(answer).items()}
    return wiring(cards, kinds, numa)


def _ask(run: Run, *options: str) -> dict[str, dict[str, Any]]:
    """With names in lower case, since their capitals change from release to release."""
    answer = ask(run, "rocm-smi", *options, tolerated_codes=[SOME_VALUE_UNREAD])
    if not isinstance(answer, dict) or not all(isinstance(v, dict) for v in answer.values()):
        raise Unreachable(f"rocm-smi gave no table of cards: {str(answer)[:200]}")
    return {part: {k.lower(): v for k, v in facts.items()} for part, facts in answer.items()}


def _cards(answer: dict[str, dict[str, Any]]) -> dict[int, dict[str, Any]]:
    return {int(n[4:]): facts for n, facts in answer.items() if re.fullmatch(r"card\d+", n)}
