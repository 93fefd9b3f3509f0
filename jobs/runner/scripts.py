"""Looks through a job's own scripts, for the few things that depend on what they use."""

from __future__ import annotations

import contextlib
import re
import stat
from typing import Iterator

from jobs.runner import trees

MAX_SCRIPTS, MAX_SCRIPT_BYTES = 5000, 1 << 20
IMPORT = rb"(?m)^[ \t]*(?:from|import)[ \t]+(\w+)"


def scripts_in(folder: str, suffixes: tuple[str, ...]) -> Iterator[bytes]:
    """Nearest the top first, and without the packages of an environment."""
    found = trees.walk(folder, enter=lambda path: not path.endswith("site-packages"))
    paths = [path for path, info in found if stat.S_ISREG(info.st_mode) and path.endswith(suffixes)]
    for path in sorted(paths, key=len)[:MAX_SCRIPTS]:
        with contextlib.suppress(OSError), open(f"{folder}/{path}", "rb") as script:
            yield script.read(MAX_SCRIPT_BYTES)


def imports_in(folder: str) -> set[str]:
    scripts = scripts_in(folder, (".py",))
    return {name.decode() for script in scripts for name in re.findall(IMPORT, script)}
