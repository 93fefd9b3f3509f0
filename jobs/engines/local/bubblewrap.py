"""Finds out whether tasks can be confined on this machine."""

import os
import shutil
import subprocess
import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from jobs.runner.command import SYSTEM_PATH
from jobs.runner.confinement import confine


class Unconfined(Exception):
    """Bubblewrap is missing or may not run here. The message says which."""


@dataclass(frozen=True)
class Confinement:
    program: str
    uid: int | None  # Whom a portal that runs as root turns its tasks into.
    hidden: str
    readable: tuple[str, ...]

    def with_readable(self, folders: set[str]) -> dict[str, Any]:
        return asdict(replace(self, readable=tuple(sorted({*self.readable, *folders}))))


def find_confinement(state_folder: Path, task_uid: int) -> Confinement:
    """Try the real recipe once: containers and AppArmor often forbid what bubblewrap needs."""
    program = shutil.which("bwrap")
    if not program:
        raise Unconfined("bubblewrap is not installed.")
    confinement = Confinement(
        program=program,
        uid=task_uid if os.geteuid() == 0 else None,
        hidden=str(state_folder.resolve()),
        readable=tuple({sys.base_prefix, os.path.realpath(sys.base_prefix)}),
    )
    python = [os.path.realpath(sys.executable), "-I", "-S", "-c", ""]
    trial = subprocess.run(
        confine(python, asdict(confinement)),
        env={"PATH": SYSTEM_PATH},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if trial.returncode:
        raise Unconfined(f"bubblewrap cannot run here: {trial.stderr.strip()}")
    return confinement
