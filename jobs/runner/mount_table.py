"""What a process has mounted, from /proc/PID/mountinfo."""

from __future__ import annotations

import os
import re
from typing import NamedTuple


class Mount(NamedTuple):
    device: int
    root: str  # The part of the file system that is shown.
    point: str
    kind: str
    options: list[str]


def mounts_of(process: str) -> list[Mount]:
    """`process` is a folder such as /proc/self."""
    with open(f"{process}/mountinfo", "rb") as table:
        return [_mount(os.fsdecode(line.rstrip(b"\n"))) for line in table]


def _mount(line: str) -> Mount:
    fields = line.split(" ")
    major, minor = map(int, fields[2].split(":"))
    root, point = (re.sub(r"\\([0-7]{3})", lambda m: chr(int(m[1], 8)), f) for f in fields[3:5])
    kind = fields[fields.index("-") + 1]
    return Mount(os.makedev(major, minor), root, point, kind, fields[-1].split(","))
