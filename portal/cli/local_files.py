"""Submits a spec in whose `files` a relative path is a file or folder on this computer."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from jobs.localization.archives import is_archive
from jobs.spec import FileEntry
from portal.cli.connection import Refused, call
from portal.cli.file_errors import explaining
from portal.cli.packing import file_chunks, list_folder, tar_chunks
from portal.cli.uploading import Content, storable_name, upload

ON_THE_SERVER = re.compile(r"/|[a-z][\w+.-]*://", re.IGNORECASE)


def local_entries(spec: Any) -> dict[int, FileEntry]:
    """By their place in `files`. Whatever is malformed is left for the portal to explain."""
    files = spec.get("files") if isinstance(spec, dict) else None
    found = {}
    for index, written in enumerate(files if isinstance(files, list) else []):
        with suppress(ValidationError):
            entry = FileEntry.model_validate(written)
            if not ON_THE_SERVER.match(entry.source):
                found[index] = entry
    return found


def targets_of(files: Iterable[Any]) -> set[str]:
    targets = set()
    for written in files:
        with suppress(ValidationError):
            targets.add(FileEntry.model_validate(written).target)
    return targets


def submit_with_files(
    spec: dict[str, Any], base: Path, *, gitignore: bool, dry_run: bool = False
) -> Any:
    """Every source is found, and the rest of the job checked, before anything is uploaded."""
    if not (local := local_entries(spec)):
        return call("POST", "jobs/", json=spec, params={"dry_run": dry_run})
    found = {index: _find(entry, base, gitignore) for index, entry in local.items()}
    understood = _check_without(spec, set(local))
    if dry_run:
        for index, entry in local.items():
            understood.setdefault("files", []).insert(index, _as_data(entry))
        return understood
    files = list(spec["files"])
    for index, (content, entry_data) in found.items():
        files[index] = entry_data | {"source": upload(content)}
    return call("POST", "jobs/", json=spec | {"files": files})


def _as_data(entry: FileEntry) -> dict[str, Any]:
    return entry.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def _check_without(spec: dict[str, Any], local: set[int]) -> Any:
    kept = [index for index in range(len(spec["files"])) if index not in local]
    rest = spec | {"files": [spec["files"][index] for index in kept]}
    try:
        return call("POST", "jobs/", json=rest, params={"dry_run": True})
    except Refused as refusal:
        renumber = partial(re.sub, r"^files\.(\d+)", lambda match: f"files.{kept[int(match[1])]}")
        raise Refused({renumber(key): texts for key, texts in refusal.messages.items()}) from None


def _find(entry: FileEntry, base: Path, gitignore: bool) -> tuple[Content, dict[str, Any]]:
    """What to upload, and the entry that then puts it where the user asked."""
    path, data = base / os.path.expanduser(entry.source), _as_data(entry)
    name = os.path.basename(os.path.abspath(path))
    with explaining(path):
        if path.is_dir():
            listing = list_folder(path, gitignore=gitignore)
            _tell_left_out(f"{entry.source} by .gitignore", listing.ignored, listing.folder)
            _tell_left_out(f"{entry.source} as a venv", listing.environments, listing.folder)
            # For this target the portal strips a lone top folder, so give it one to strip.
            read = partial(tar_chunks, listing, "contents" if entry.target == "." else "")
            return Content(path, f"{storable_name(name)[:200]}.tar", read), data | {"unpack": True}
        if not path.is_file():
            raise click.ClickException(
                f"There is no file or folder {os.path.abspath(path)} on this computer. "
                "Correct the path."
            )
        read_file = partial(file_chunks, path, path.stat().st_size)
    keeps_name = entry.target == "." and not (entry.unpack and is_archive(name))
    if keeps_name and storable_name(name) != name:
        data["target"] = name
    return Content(path, storable_name(name), read_file), data


def _tell_left_out(why: str, paths: list[Path], folder: Path) -> None:
    if paths:
        some = ", ".join(storable_name(path.relative_to(folder).as_posix()) for path in paths[:5])
        more = f" and {len(paths) - 5:,} more" * (len(paths) > 5)
        click.echo(f"Left out of {why}: {some}{more}", err=True)
