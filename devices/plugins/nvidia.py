"""NVIDIA GPUs, through `nvidia-smi -x -q`."""

import contextlib
import glob
import os
import re
import shutil
from collections.abc import Sequence
from xml.etree.ElementTree import Element, ParseError

from defusedxml import ElementTree

from devices.errors import Unreachable
from devices.plugins.base import GPU, Access, Card, Plugin, Reading
from devices.plugins.tools import run_tool

CONTROL_FILES = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/dxg"]
# The name of the power reading changed with drivers 535 and 570.
POWER = (
    "power_readings/power_draw",
    "gpu_power_readings/power_draw",
    "gpu_power_readings/instant_power_draw",
)
# nvidia-smi's exit code for a warning about a card's stored statistics. The card still works.
CORRUPT_INFOROM = 14
MIG = "MIG mode is on, and gpuyard does not hand out MIG slices."


class NvidiaPlugin(Plugin):
    resource = GPU

    def discover(self) -> list[Card]:
        if not shutil.which("nvidia-smi"):
            return []
        cards = parse_report(run_tool("nvidia-smi", "-x", "-q", tolerated_codes=[CORRUPT_INFOROM]))
        if cards and not os.path.exists("/dev/nvidia-uvm"):
            # CUDA makes this file on first use through a setuid helper, which no confined task
            # can run. On a machine that has just booted, nothing has done so yet.
            with contextlib.suppress(Unreachable):
                run_tool("nvidia-modprobe", "-u", "-c=0")
        return cards

    def access(self, cards: Sequence[Card]) -> Access:
        if any(card.minor is None for card in cards):
            # Without a minor number, only the variable tells the cards apart.
            own = glob.glob("/dev/nvidia[0-9]*")
        else:
            own = [f"/dev/nvidia{card.minor}" for card in cards]
        visible = ",".join(card.uuid for card in cards)
        return Access([*own, *CONTROL_FILES], {"CUDA_VISIBLE_DEVICES": visible})


def parse_report(output: bytes) -> list[Card]:
    # Warnings may stand round the report, and the process names in it may hold any byte.
    text = re.sub(r"[\x00-\x08\x0b\x0c\x0e-\x1f]", "", output.decode(errors="replace"))
    if not (xml := re.search(r"<nvidia_smi_log>.*</nvidia_smi_log>", text, re.DOTALL)):
        raise Unreachable(f"nvidia-smi gave no whole report: {text[:200].strip() or 'no output'}")
    try:
        report = ElementTree.fromstring(xml[0])
    except (ParseError, ValueError) as error:
        raise Unreachable(f"nvidia-smi did not answer in XML: {error}.") from error
    return [
        _card(gpu, index, uuid)
        for index, gpu in enumerate(report.findall("gpu"))
        if (uuid := gpu.findtext("uuid", "").strip()).startswith("GPU-")
    ]


def _card(gpu: Element, index: int, uuid: str) -> Card:
    memory_mib = _whole(_number(gpu, "fb_memory_usage/total")) or None
    return Card(
        uuid=uuid,
        model=gpu.findtext("product_name", "").strip() or "NVIDIA GPU",
        index=index,
        minor=_whole(_number(gpu, "minor_number")),
        memory_mib=memory_mib,
        unusable=MIG if gpu.findtext("mig_mode/current_mig") == "Enabled" else "",
        reading=Reading(
            utilization=_number(gpu, "utilization/gpu_util", most=100),
            memory_used_mib=_whole(_number(gpu, "fb_memory_usage/used", most=memory_mib or 2**30)),
            # A virtual GPU has no sensor, and says 0 C.
            temperature_c=_number(gpu, "temperature/gpu_temp", most=200) or None,
            power_w=_number(gpu, *POWER),
        ),
    )


def _number(gpu: Element, *paths: str, most: float = 2**30) -> float | None:
    for path in paths:
        match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)(?: \S+)?\s*", gpu.findtext(path, ""))
        if match and float(match[1]) <= most:
            return float(match[1])
    return None


def _whole(number: float | None) -> int | None:
    return None if number is None else int(number)
