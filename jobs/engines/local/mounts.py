"""Puts a job's files in place for one task, and says what its confinement has to mount."""

import os
from pathlib import Path
from typing import Any

from jobs.engines.base import Launch
from jobs.localization.archives import LocalizationError
from jobs.localization.cache import Cache
from jobs.localization.entries import Entry, blaming, materialize
from jobs.localization.sources.server import opened
from jobs.localization.workspace import build_work_folder, remove_tree
from jobs.runner.layout import CONFINED_ROOT

OWN_COPIES = "copies"
WORK = Path(CONFINED_ROOT, "work")

Mount = dict[str, Any]


def place_unconfined(launch: Launch, scratch: Path) -> list[Mount]:
    """Nothing could keep a task from writing to the cache, so it gets copies."""
    for entry in launch.files:
        if entry.target.startswith("/") or (entry.form == "shared" and entry.destination == "."):
            with blaming(entry):
                raise LocalizationError(f"Only bubblewrap can put {entry.name} at {entry.target}.")
    shared = [entry for entry in launch.files if entry.form == "shared"]
    for entry in build_work_folder(launch.files, scratch / "work", launch.limits, shared):
        (scratch / "work" / entry.destination).symlink_to(entry.path)
    return []


def place_confined(launch: Launch, scratch: Path, cache: Cache) -> list[Mount]:
    relative = [entry for entry in launch.files if not entry.target.startswith("/")]
    attachable = [entry for entry in relative if entry.form == "shared" or not entry.writable]
    attached = build_work_folder(relative, scratch / "work", launch.limits, attachable)
    remove_tree(scratch / OWN_COPIES)
    read_only = [WORK / entry.destination for entry in relative if not entry.writable]
    mounts = []
    for entry in sorted(launch.files, key=lambda entry: len((WORK / entry.destination).parts)):
        place, target = scratch / "work" / entry.destination, WORK / entry.destination
        with blaming(entry):
            if entry in relative and entry not in attached:
                if not any(map(target.is_relative_to, read_only)):
                    continue
                mount = {"source": str(place)}  # Onto itself, to set whether it is writable.
            else:
                mount = _source(entry, launch, scratch, cache)
            if entry in attached:
                place.mkdir() if os.path.isdir(mount["source"]) else place.touch()
        mounts.append(mount | {"target": str(target), "writable": entry.writable})
    return mounts


def _source(entry: Entry, launch: Launch, scratch: Path, cache: Cache) -> Mount:
    if entry.form == "shared":
        # Another job could swap the path for a link, so the task checks what was mounted.
        with opened(entry.path, os.O_PATH | os.O_NOFOLLOW) as descriptor:
            info = os.fstat(descriptor)
        return {"source": str(entry.path), "identity": [info.st_dev, info.st_ino]}
    if entry.writable:
        copy = scratch / OWN_COPIES / str(entry.index) / "content"
        copy.parent.mkdir(parents=True)
        materialize(entry, copy, launch.limits, writable=True)
        return {"source": str(copy)}
    return {"source": str(cached_copy(entry, launch, cache))}


def cached_copy(entry: Entry, launch: Launch, cache: Cache) -> Path:
    if found := cache.get(entry.key):
        launch.progress(entry.index, "cached")
        return found
    launch.progress(entry.index, "unpacking")
    return cache.ensure(
        entry.key, lambda path: materialize(entry, path, launch.limits, writable=False)
    )
