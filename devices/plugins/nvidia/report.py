"""Reads the XML of `nvidia-smi -x -q`."""

import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from devices.errors import Unreachable
from devices.plugins import tools
from devices.plugins.base import Card, Process, Reading
from devices.plugins.numbers import number, whole
from devices.plugins.nvidia.faults import faults_of

# The name of the power reading changed with drivers 535 and 570.
POWER = (
    "power_readings/power_draw",
    "gpu_power_readings/power_draw",
    "gpu_power_readings/instant_power_draw",
)
END = "</nvidia_smi_log>"
PROHIBITED = "Its compute mode is Prohibited. `nvidia-smi -c DEFAULT` lets jobs use it."
NO_UUID = "nvidia-smi gives it no UUID, so no job could be held to it. Try a newer driver."
NOT_PERSISTENT = (
    "Persistence mode is off, so each job and each reading may wait seconds for a card to start. "
    "Run nvidia-persistenced, or `sudo nvidia-smi -pm 1` after each boot."
)
CORRUPT_INFOROM = 14  # An exit code that warns of a card's stored statistics. The card still works.


def ask(run: tools.Run, *options: str) -> bytes:
    # Without persistence mode every call starts each card anew, in up to 3 seconds a card.
    seconds = 3 * tools.TIMEOUT_SECONDS
    return run("nvidia-smi", *options, tolerated_codes=[CORRUPT_INFOROM], seconds=seconds)


def parse(output: bytes) -> list[Element]:
    """An element for each card, in the order of their indexes."""
    # Warnings may stand round the report, and the process names in it may hold any byte.
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", output.decode(errors="replace"))
    start, end = text.find("<nvidia_smi_log>"), text.rfind(END)
    if not 0 <= start < end:
        raise Unreachable(f"nvidia-smi gave no whole report: {text[:200].strip() or 'no output'}")
    try:
        return ElementTree.fromstring(text[start:end] + END).findall("gpu")
    except (ParseError, ValueError) as error:
        raise Unreachable(f"nvidia-smi did not answer in XML: {error}.") from error


def card(gpu: Element, index: int) -> Card | None:
    """None for a card so far gone that it cannot say which it is."""
    uuid, faults = gpu.findtext("uuid", "").strip(), faults_of(gpu)
    unusable = PROHIBITED if gpu.findtext("compute_mode") == "Prohibited" else ""
    if uuid in ("", "N/A", "Not Supported") and not any(fault.unfit for fault in faults):
        uuid, unusable = f"NVIDIA-{index}", NO_UUID
    elif not re.fullmatch(r"\w[\w-]{0,99}", uuid, re.ASCII):
        return None
    memory_mib, used_mib = memory(gpu)
    listing = gpu.find("processes")
    lists_processes = listing is not None and not (listing.text or "").strip()
    return Card(
        uuid=uuid,
        model=gpu.findtext("product_name", "").strip() or "NVIDIA GPU",
        index=index,
        minor=whole(gpu.findtext("minor_number")),
        memory_mib=memory_mib,
        unusable=unusable,
        advice=NOT_PERSISTENT if gpu.findtext("persistence_mode") == "Disabled" else "",
        sliced=gpu.findtext("mig_mode/current_mig") == "Enabled",
        reading=Reading(
            utilization=number(gpu.findtext("utilization/gpu_util"), most=100),
            memory_used_mib=used_mib,
            # A virtual GPU has no sensor, and says 0 C.
            temperature_c=number(gpu.findtext("temperature/gpu_temp"), most=200) or None,
            power_w=number(*map(gpu.findtext, POWER), most=100_000),
            processes=processes(gpu.iter("process_info")) if lists_processes else None,
            faults=faults,
        ),
    )


def memory(device: Element) -> tuple[int | None, int | None]:
    """The total, and the part in use."""
    total = whole(device.findtext("fb_memory_usage/total")) or None
    return total, whole(device.findtext("fb_memory_usage/used"), most=total or 2**30)


def processes(listed: Iterable[Element]) -> tuple[Process, ...]:
    return tuple(
        Process(
            pid,
            entry.findtext("process_name", "").strip(),
            whole(entry.findtext("used_memory")),
            graphics_only=entry.findtext("type") == "G",
        )
        for entry in listed
        if (pid := whole(entry.findtext("pid")))
    )
