"""Python environments on this machine: the default one, and what a named one needs to run."""

import fcntl
import os
import sys
import venv
from pathlib import Path

PIP_SCRIPT = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'


def ensure_default_environment(folder: Path) -> None:
    """The machine's Python with its packages and pip, but nothing of the portal's.

    Since it sees the system's packages, pip installs into a task's home when it finds the
    environment read-only, so `pip install -r requirements.txt` just works.
    """
    marker = folder / "made-from"
    origin = f"{sys.base_prefix} {sys.version}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists() and marker.read_text() == origin:
            return
        venv.create(folder, system_site_packages=True, clear=True, symlinks=True, with_pip=True)
        # pip's own scripts name this folder, which a confined task sees under another path.
        for script in folder.glob("bin/pip*"):
            script.write_text(PIP_SCRIPT)
        marker.write_text(origin)


def interpreter_folders(environment: Path) -> set[str]:
    """The installations that an environment's `python` leads to, link by link."""
    folders = set()
    program = environment / "bin" / "python"
    for _ in range(10):
        if not program.is_symlink():
            break
        program = Path(os.path.normpath(program.parent / program.readlink()))
        if not program.is_relative_to(environment):
            prefix = program.parent.parent
            # A link in ~/.local/bin must not open up the whole of ~/.local.
            is_installation = any(prefix.glob("lib*/python3*/os.py"))
            folders.add(str(prefix if is_installation and prefix != Path("/") else program))
    # A venv made with --copies holds the program but not the standard library.
    settings = environment / "pyvenv.cfg"
    for line in settings.read_text().splitlines() if settings.exists() else []:
        key, _, value = (part.strip() for part in line.partition("="))
        prefix = Path(value).parent
        if key == "home" and prefix != Path("/") and any(prefix.glob("lib*/python3*/os.py")):
            folders.add(str(prefix))
    return folders
