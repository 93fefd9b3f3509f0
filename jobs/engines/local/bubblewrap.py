"""Finds out whether tasks can be confined on this machine."""

import hashlib
import os
import shutil
import stat
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import jobs.runner
from jobs.runner.command import SYSTEM_PATH
from jobs.runner.confinement import confine


class Unconfined(Exception):
    """Bubblewrap is missing or may not run here. The message says which."""


@dataclass(frozen=True)
class Confinement:
    program: str
    uid: int | None  # Whom a portal that runs as root turns its tasks into.
    runner: str  # The folder from which a task's supervisor is loaded.
    hidden: str
    readable: tuple[str, ...]

    def with_readable(self, folders: set[str]) -> dict[str, Any]:
        return asdict(replace(self, readable=tuple(sorted({*self.readable, *folders}))))


def find_confinement(state_folder: Path, task_uid: int) -> Confinement:
    """Try the real recipe once: containers and AppArmor often forbid what bubblewrap needs."""
    program = shutil.which("bwrap")
    if not program:
        raise Unconfined("bubblewrap is not installed.")
    package = Path(jobs.runner.__file__).parent
    is_root = os.geteuid() == 0
    confinement = Confinement(
        program=program,
        uid=task_uid if is_root else None,
        runner=str(_readable_by_all(package, state_folder / "run") if is_root else package),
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


def _readable_by_all(package: Path, spare: Path) -> Path:
    """The package or, if root installed it under a strict umask, a copy of it within `spare`."""
    modules = sorted(package.glob("*.py"))
    if all(path.stat().st_mode & stat.S_IROTH for path in (package, *modules)):
        return package
    # Named by content, so that an upgrade changes nothing under a running task.
    digest = hashlib.sha256(b"".join(module.read_bytes() for module in modules)).hexdigest()
    copy = spare / f"runner-{digest[:16]}"
    spare.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=spare) as scratch:
        (draft := Path(scratch, "runner")).mkdir()
        draft.chmod(0o755)
        for module in modules:
            shutil.copyfile(module, draft / module.name).chmod(0o644)
        with suppress(OSError):  # Another process has made it already.
            draft.rename(copy)
    return copy
