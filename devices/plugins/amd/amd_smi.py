"""Reads `amd-smi … --json`."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from devices.errors import Unreachable
from devices.plugins.amd.common import ask, text, wiring
from devices.plugins.base import Card, Fault, Process, Reading
from devices.plugins.numbers import number, whole
from devices.plugins.tools import Run
from devices.topology import Topology

# It writes MB, but divides by 1024.
MIB = {"B": 2**-20, "KB": 2**-10, "MB": 1, "GB": 2**10}


def cards(run: Run) -> list[Card]:
    return [
        Card(
            uuid=text(_at(gpu, "asic", "asic_serial")),
            model=text(
                _at(gpu, "asic", "market_name"), _at(gpu, "board", "product_name"), "AMD GPU"
            ),
            index=index,
            memory_mib=_mib(_at(gpu, "vram", "size")) or None,
            details={
                "tool": "amd-smi",
                "bus": text(_at(gpu, "bus", "bdf")),
                "numa": text(whole(_at(gpu, "numa", "node"))),
            },
        )
        for index, gpu in _ask(run, "static").items()
    ]


def readings(run: Run, cards: Sequence[Card]) -> dict[str, Reading]:
    metrics, listed = _ask(run, "metric"), {}
    if not any(card.index in metrics for card in cards):
        raise Unreachable("amd-smi gave no card's readings.")
    with contextlib.suppress(Unreachable):  # It is refused to users outside the render group.
        listed = _ask(run, "process")
    return {
        card.uuid: _reading(metrics[index], _at(listed.get(index), "process_list"))
        for card in cards
        if (index := card.index) in metrics
    }


def _reading(gpu: Any, processes: Any) -> Reading:
    sensors = (_amount(gpu, "temperature", name) for name in ("edge", "hotspot"))
    power = (_amount(gpu, "power", name) for name in ("socket_power", "average_socket_power"))
    return Reading(
        utilization=number(_amount(gpu, "usage", "gfx_activity"), most=100),
        memory_used_mib=_mib(_at(gpu, "mem_usage", "used_vram")),
        temperature_c=number(*sensors, most=200),
        power_w=number(*power, most=10_000),
        processes=tuple(_processes(processes)) if isinstance(processes, list) else None,
        faults=tuple(_faults(gpu)),
    )


def _processes(listed: list[Any]) -> Iterator[Process]:
    # An idle card lists one entry, which is a sentence.
    for process in (_at(entry, "process_info") for entry in listed):
        if pid := whole(_at(process, "pid")):
            memory_mib = _mib(_at(process, "memory_usage", "vram_mem"))
            yield Process(pid, text(_at(process, "name")), memory_mib)


def _faults(gpu: Any) -> Iterator[Fault]:
    if errors := whole(_at(gpu, "ecc", "total_uncorrectable_count")):
        words = f"Uncorrectable ECC errors since the driver was loaded: {errors}."
        yield Fault("ecc", words, unfit=True)
    # It does not say why, and a card at its power cap is working as designed.
    if _at(gpu, "power", "throttle_status") == "THROTTLED":
        yield Fault("throttling", "It is being held back, by heat or by its power cap.")


def topology(run: Run, cards: Sequence[Card]) -> Topology:
    kinds = {
        (index, other): text(_at(link, "link_type"))
        for index, gpu in _ask(run, "topology").items()
        if isinstance(links := _at(gpu, "links"), list)
        for link in links
        if (other := whole(_at(link, "gpu"))) is not None
    }
    return wiring(cards, kinds, {card.index or 0: card.details["numa"] for card in cards})


def _ask(run: Run, command: str) -> dict[int, Any]:
    answer = ask(run, "amd-smi", command)
    gpus = answer.get("gpu_data") if isinstance(answer, dict) else answer  # Wrapped since ROCm 7.
    if not isinstance(gpus, list):
        raise Unreachable(f"amd-smi gave no list of cards: {str(answer)[:200]}")
    return {index: gpu for gpu in gpus if (index := whole(_at(gpu, "gpu"))) is not None}


def _at(value: Any, *path: str) -> Any:
    """Any part of an answer may be "N/A" instead."""
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _amount(value: Any, *path: str) -> Any:
    """Early releases write "45 C", and later ones {"value": 45, "unit": "C"}."""
    found = _at(value, *path)
    return f"{found.get('value')} {found.get('unit', '')}" if isinstance(found, dict) else found


def _mib(size: Any) -> int | None:
    written = str(_amount(size))
    amount, unit = number(written, most=2**50), written.partition(" ")[2] or "MB"
    return int(amount * MIB[unit]) if amount is not None and unit in MIB else None
