"""Submarine's resource strings, such as `memory=4G,vcores=2,gpu=1`."""

import re
from typing import Any

from jobs.spec.values import format_mib

PAIR = re.compile(r"([^=\s]+)=([0-9]{1,18}) ?([A-Za-z]*)")
MIB_PER_UNIT = {"": 1, "m": 1, "g": 1024}
OUR_KEYS = {"vcores": "cpus", "gpu": "gpus", "yarn.io/gpu": "gpus"}
FPGA = "yarn.io/fpga"


def read_resources(text: str) -> dict[str, Any]:
    """Raises ValueError. What is 0 or left out gets gpuyard's default."""
    counts: dict[str, int] = {}
    devices: dict[str, int] = {}
    for pair in text.strip().rstrip(",").split(","):
        if not (match := PAIR.fullmatch(pair.strip())):
            raise ValueError("Write KEY=WHOLE_NUMBER pairs, such as memory=4G,vcores=2,gpu=1.")
        key, number, unit = match[1], int(match[2]), match[3].lower()
        if unit not in MIB_PER_UNIT:
            raise ValueError(f"The unit in {match[0]} has to be M or G.")
        if key == "memory" and not unit:
            if 0 < number < 1 << 20:
                raise ValueError(f"Without a unit, {match[0]} means bytes. Write {match[0]}M.")
            counts["memory"] = number >> 20
        elif key in ("memory", "memory-mb"):
            counts["memory"] = number * MIB_PER_UNIT[unit]
        elif key in OUR_KEYS:
            counts[OUR_KEYS[key]] = number
        else:
            devices[FPGA if key == "fpga" else key] = number
    resources: dict[str, Any] = {key: n for key, n in counts.items() if n}
    if "memory" in resources:
        resources["memory"] = format_mib(resources["memory"])
    return resources | ({"devices": devices} if devices else {})
