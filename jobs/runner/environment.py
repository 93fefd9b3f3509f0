"""What a task has to be able to read of its Python environment.

Bash passes over a `python` that it cannot run, and Python over a `pyvenv.cfg` or `site-packages`
that it cannot read. Either way the job would quietly run with another Python.
"""

from __future__ import annotations

import os

UNREADABLE = 77  # The supervisor's exit code.


def needed_paths(environment: str) -> list[str]:
    """Relative to it, with each folder before what it holds."""
    library = os.path.join(environment, "lib")
    versions = os.listdir(library) if os.access(library, os.R_OK) else []
    optional = ["pyvenv.cfg", "lib"]
    for version in sorted(name for name in versions if name.startswith("python3")):
        optional += [f"lib/{version}", f"lib/{version}/os.py", f"lib/{version}/site-packages"]
    present = [path for path in optional if os.path.lexists(os.path.join(environment, path))]
    return [".", "bin", "bin/python", *present]


def first_unreadable(environment: str) -> str | None:
    """For the process that calls it."""
    for name in needed_paths(environment):
        path = os.path.join(environment, name)
        is_entered = name == "bin/python" or os.path.isdir(path)
        if not os.access(path, os.R_OK | os.X_OK * is_entered):
            return os.path.normpath(path)
    return None
