"""Builds a task's work folder from the job's file entries."""

import os
import shutil
import stat
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from jobs.localization.archives import LocalizationError, is_archive
from jobs.localization.unpacking import Limits, check_links, unpack, write_file


@dataclass(frozen=True)
class Entry:
    path: Path
    name: str
    target: str
    writable: bool
    unpack: bool = True

    @property
    def is_folder(self) -> bool:
        return self.unpack and is_archive(self.name)

    @property
    def destination(self) -> str:
        """Relative to the work folder. A single file keeps its name under the target `.`."""
        return self.name if self.target == "." and not self.is_folder else self.target


def build_work_folder(entries: Sequence[Entry], work: Path, limits: Limits) -> None:
    """Replace whatever an interrupted run left at `work`."""
    staging = work.with_name("staging")
    remove_tree(work)
    work.mkdir(parents=True)
    for entry in entries:
        remove_tree(staging)
        staging.mkdir()
        try:
            _merge(_stage(entry, staging / "item", limits), work, Path(entry.destination), entry)
        except OSError as error:
            path = str(error.filename2 or error.filename or "").rpartition("/item/")[2]
            raise LocalizationError(
                f"{entry.name} could not be put in place: {error.strerror} ({Path(path).name})."
            ) from None
    remove_tree(staging)


def _stage(entry: Entry, item: Path, limits: Limits) -> Path:
    if entry.is_folder:
        unpack(entry.path, entry.name, item, limits)
        top = list(item.iterdir())
        if entry.target == "." and len(top) == 1 and _is_real_folder(top[0]):
            item = top[0]
        check_links(item, entry.name)
    else:
        with entry.path.open("rb") as content:
            write_file(content, item)
    if not entry.writable:
        # Confinement mounts it read-only as well. Folders stay open for other entries to join.
        for path in everything_in(item):
            if stat.S_ISREG(mode := path.lstat().st_mode):
                path.chmod(mode & 0o555)
    return item


def _merge(source: Path, work: Path, relative: Path, entry: Entry) -> None:
    """Move `source` to `work / relative`. Folders merge; nothing is replaced or followed."""
    clash = LocalizationError(
        f"{entry.name} would replace {relative}, which another entry of `files` provides. "
        "Give one of them another target."
    )
    for parent in reversed(relative.parents):
        if not os.path.lexists(work / parent):
            (work / parent).mkdir()
        elif not _is_real_folder(work / parent):
            raise clash
    target = work / relative
    if not os.path.lexists(target):
        source.rename(target)
    elif _is_real_folder(source) and _is_real_folder(target):
        for child in list(source.iterdir()):
            _merge(child, work, relative / child.name, entry)
    else:
        raise clash


def _is_real_folder(path: Path) -> bool:
    return stat.S_ISDIR(path.lstat().st_mode)


def everything_in(root: Path) -> Iterator[Path]:
    """The root and all below it, parents first, following no link."""
    yield root
    for parent, folders, files in os.walk(root):
        yield from (Path(parent, name) for name in folders + files)


def remove_tree(root: Path) -> None:
    """Also where a task has locked its folders, or nested them deeper than Python can recurse."""
    with suppress(RecursionError):
        shutil.rmtree(root, ignore_errors=True)
    if not os.path.lexists(root):
        return
    if _is_real_folder(root):
        subprocess.run(["chmod", "-R", "u+rwX", "--", root], capture_output=True)
    removal = subprocess.run(["rm", "-rf", "--", root], capture_output=True)
    if removal.returncode:
        raise OSError(removal.stderr[:500].decode(errors="replace").strip())
