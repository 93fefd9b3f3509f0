"""Submits a spec in whose `files` a relative path is a file or folder on this computer."""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any

import click

from jobs.localization.archives import is_archive
from portal.cli.connection import Refused, call
from portal.cli.file_errors import explaining
from portal.cli.outputs import DEFAULT_FOLDER
from portal.cli.packing import file_chunks, list_folder, tar_chunks
from portal.cli.uploading import Content, storable_name, upload

ON_THE_SERVER = re.compile(r"/|[a-z][\w+.-]*://", re.IGNORECASE)
Entry = dict[str, Any]  # The long form, with only what was written.


def _read(written: Any) -> Entry:
    """Empty if it is malformed, which is left for the portal to explain."""
    if written == ".:.":  # All that most runs have, and pydantic would double their start.
        return {"source": ".", "target": "."}
    from pydantic import ValidationError

    from jobs.spec import FileEntry

    try:
        entry = FileEntry.model_validate(written)
    except ValidationError:
        return {}
    return entry.model_dump(mode="json", exclude_unset=True, exclude_none=True)


def target_of(written: Any) -> str:
    return str(_read(written).get("target", "."))


def seen_from(base: Path, written: Any) -> Any:
    """An entry that was typed in this folder, for a spec whose paths start at `base`."""
    if not (entry := _read(written)) or ON_THE_SERVER.match(entry["source"]):
        return written
    return entry | {"source": os.path.relpath(os.path.expanduser(entry["source"]), base.resolve())}


def local_entries(spec: Any) -> dict[int, Entry]:
    """By their place in `files`."""
    files = spec.get("files") if isinstance(spec, dict) else None
    entries = enumerate(map(_read, files if isinstance(files, list) else []))
    return {n: entry for n, entry in entries if entry and not ON_THE_SERVER.match(entry["source"])}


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
            understood.setdefault("files", []).insert(index, entry)
        return understood
    files = list(spec["files"])
    for index, (content, entry_data) in found.items():
        files[index] = entry_data | {"source": upload(content)}
    return call("POST", "jobs/", json=spec | {"files": files})


def _check_without(spec: dict[str, Any], local: set[int]) -> Any:
    kept = [index for index in range(len(spec["files"])) if index not in local]
    rest = spec | {"files": [spec["files"][index] for index in kept]}
    try:
        return call("POST", "jobs/", json=rest, params={"dry_run": True})
    except Refused as refusal:
        renumber = partial(re.sub, r"^files\.(\d+)", lambda match: f"files.{kept[int(match[1])]}")
        raise Refused({renumber(key): texts for key, texts in refusal.messages.items()}) from None


def _find(entry: Entry, base: Path, gitignore: bool) -> tuple[Content, Entry]:
    """What to upload, and the entry that then puts it where the user asked."""
    source, target = entry["source"], entry.get("target", ".")
    path, data = base / os.path.expanduser(source), dict(entry)
    name = os.path.basename(os.path.abspath(path))
    with explaining(path):
        if Path.home().resolve().is_relative_to(path.resolve()):
            raise click.ClickException(
                "This would upload your whole home folder, keys included. "
                "Go to the project's folder."
            )
        if path.is_dir():
            listing = list_folder(path, gitignore=gitignore)
            ignored = [each for each in listing.ignored if each.parent.name != DEFAULT_FOLDER.name]
            _tell_left_out(f"{source} by .gitignore", ignored, listing.folder)
            _tell_left_out(f"{source} as a venv", listing.environments, listing.folder)
            # For this target the portal strips a lone top folder, so give it one to strip.
            read = partial(tar_chunks, listing, "contents" if target == "." else "")
            return Content(path, f"{storable_name(name)[:200]}.tar", read), data | {"unpack": True}
        if not path.is_file():
            raise click.ClickException(
                f"There is no file or folder {os.path.abspath(path)} on this computer. "
                "Correct the path."
            )
        read_file = partial(file_chunks, path, path.stat().st_size)
    keeps_name = target == "." and not (entry.get("unpack", True) and is_archive(name))
    if keeps_name and storable_name(name) != name:
        data["target"] = name
    return Content(path, storable_name(name), read_file), data


def _tell_left_out(why: str, paths: list[Path], folder: Path) -> None:
    if paths:
        some = ", ".join(storable_name(path.relative_to(folder).as_posix()) for path in paths[:5])
        more = f" and {len(paths) - 5:,} more" * (len(paths) > 5)
        click.echo(f"Left out of {why}: {some}{more}", err=True)
