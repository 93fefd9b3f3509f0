"""Builds a work folder on a cluster's node, from files that are within its reach."""

from __future__ import annotations

from pathlib import Path
from typing import Iterable

from jobs.runner.files.archives import LocalizationError
from jobs.runner.files.entries import Entry, materialize
from jobs.runner.files.unpacking import Limits
from jobs.runner.files.workspace import build_work_folder
from jobs.runner.host import LaunchError


def place_files(files: Iterable[Entry], limits: dict[str, int], work: Path) -> None:
    def make(entry: Entry, target: Path) -> None:
        materialize(entry, target, Limits(**limits), writable=entry.writable)

    try:
        entries = list(files)
        linkable = [entry for entry in entries if _is_linkable(entry)]
        for entry in build_work_folder(entries, work, make, linkable):
            (work / entry.destination).symlink_to(entry.path)
    except LocalizationError as error:
        raise LaunchError(str(error), "localization") from None


def _is_linkable(entry: Entry) -> bool:
    if entry.form == "shared":
        return True
    if entry.writable or entry.destination == ".":
        return False
    # Python looks for a script's neighbours where the script really is, so small files are copied.
    is_large_file = entry.form == "file" and entry.path.stat().st_size > 16 << 20
    return entry.form == "folder" or is_large_file
