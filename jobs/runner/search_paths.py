"""Lets a search path build on its earlier value, as in PATH=/opt/cuda/bin:$PATH.

Every other value is taken as it was typed, whatever `$` it holds.
"""

from __future__ import annotations

import re
from typing import Mapping

KNOWN = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "LIBRARY_PATH", "PYTHONPATH", "CLASSPATH"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH"),
)


def entries_of(name: str, value: str) -> list[str] | None:
    """None if it is no search path. The earlier value is always spelt `$NAME`."""
    if name not in KNOWN and not name.endswith("PATH"):
        return None
    own = rf"\$(?:{name}\b|\{{{name}(?::?-)?\}})"
    # Install guides add the colon only if there is an earlier value: /opt/bin${PATH:+:${PATH}}
    value = re.sub(rf"\$\{{{name}:\+(:{own}|{own}:)\}}", r"\1", value)
    entries = re.sub(rf"(?<![^:]){own}(?![^:])", f"${name}", value).split(":")
    return entries if name in KNOWN or (f"${name}" in entries and entries[1:]) else None


def layered(earlier: Mapping[str, str], later: Mapping[str, str]) -> dict[str, str]:
    """The later values win, but where they name themselves they take in the earlier ones."""
    merged = {**earlier, **later}
    for name in earlier.keys() & later.keys():
        if f"${name}" in (entries := entries_of(name, later[name]) or []):
            before = entries_of(name, earlier[name]) or [earlier[name]]
            parts = (":".join(before) if entry == f"${name}" else entry for entry in entries)
            merged[name] = ":".join(filter(None, parts))
    return merged


def expanded(given: Mapping[str, str], defaults: Mapping[str, str]) -> dict[str, str]:
    """`given` with its search paths filled in. A name that is not set stays, as $ORIGIN must."""
    known, result = {**defaults, **given}, dict(given)

    def value_of(match: re.Match[str]) -> str:
        return known.get(match[1] or match[2], match[0])

    for name, value in given.items():
        if "$" in value and (entries := entries_of(name, value)):
            parts = (
                defaults.get(name, "")
                if entry == f"${name}"
                else re.sub(r"\$(\w+)|\$\{(\w+)\}", value_of, entry)
                for entry in entries
            )
            # An empty entry would stand for the work folder.
            result[name] = ":".join(filter(None, parts))
    return result
