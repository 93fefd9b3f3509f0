"""Which devices YARN gave this container. YARN tells the container itself nothing."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from typing import Any
from urllib.parse import quote

from jobs.runner.yarn.web import ask

GPU, YARN_GPU = "gpu", "yarn.io/gpu"


def assigned_devices(node_url: str, user: str, resource: str, count: int) -> list[str] | None:
    """UUIDs or, for devices that have none, their numbers. None where nothing can tell."""
    name = quote(YARN_GPU if resource == GPU else resource, safe="")
    found: list[str] = []
    with contextlib.suppress(OSError, AttributeError, LookupError, TypeError):
        reply = ask("GET", f"{node_url}/ws/v1/node/resources/{name}?user.name={quote(user)}")
        found = _gpus(reply) if resource == GPU else _pluggable_devices(reply)
    if resource == GPU:
        found = found if len(found) == count else gpus_that_open()
        uuids = uuids_by_minor()
        found = [uuids.get(gpu, gpu) for gpu in found]
    return found if len(found) == count else None


def gpus_that_open(folder: str = "/dev") -> list[str]:
    """Where YARN isolates GPUs, a container can open only its own."""
    minors = []
    for path in sorted(glob.glob(f"{folder}/nvidia[0-9]*")):
        with contextlib.suppress(OSError):
            os.close(os.open(path, os.O_RDWR))
            minors.append(path.rpartition("nvidia")[2])
    return minors


def uuids_by_minor(folder: str = "/proc/driver/nvidia/gpus") -> dict[str, str]:
    uuids = {}
    for path in glob.glob(f"{folder}/*/information"):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            facts = dict(re.findall(r"^([^:\n]+):\s*(.*)$", file.read(), re.MULTILINE))
            if re.fullmatch(r"GPU-[0-9a-f-]+", facts.get("GPU UUID", "")):
                uuids[facts.get("Device Minor", "")] = facts["GPU UUID"]
    return uuids


def _gpus(reply: Any) -> list[str]:
    cards = _list((reply.get("gpuDeviceInformation") or {}).get("gpus"))
    uuids = {card["minorNumber"]: card["uuid"] for card in cards if card.get("uuid") != "N/A"}
    own = sorted(_own(reply["assignedGpuDevices"]), key=lambda gpu: int(gpu["index"]))
    return [str(uuids.get(gpu["minorNumber"], gpu["minorNumber"])) for gpu in own]


def _pluggable_devices(reply: Any) -> list[str]:
    return [str(entry["device"]["id"]) for entry in _own(reply["assignedDevices"])]


def _own(entries: Any) -> list[Any]:
    return [entry for entry in _list(entries) if entry["containerId"] == os.environ["CONTAINER_ID"]]


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
