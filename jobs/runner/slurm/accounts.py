"""Which Unix accounts are people's."""

from __future__ import annotations

import contextlib
import pwd
import re

NOBODY = (65534, 4294967294)


def refusal_of(name: str) -> str:
    """Empty unless it is root's or a service's."""
    try:
        uid = pwd.getpwnam(name).pw_uid
    except KeyError:
        return ""
    if uid < max(1, _first_uid()) or uid in NOBODY:
        return f"{name} is a system account (uid {uid}), so no job may run as it."
    return ""


def _first_uid() -> int:
    with contextlib.suppress(OSError), open("/etc/login.defs", "rb") as file:
        if found := re.search(rb"(?m)^\s*UID_MIN\s+(\d+)", file.read()):
            return int(found[1])
    return 1000
