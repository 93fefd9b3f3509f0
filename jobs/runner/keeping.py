"""Reduces an ended attempt's folders to its outputs, and measures what a later run has to copy.

Outputs stay where they were written. Keeping them only ever deletes, so it works on a full disk,
and can be repeated from wherever it was cut short.
"""

from __future__ import annotations

import filecmp
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Collection

from jobs.runner import documents, layout, trees
from jobs.runner.files.workspace import remove_tree
from jobs.runner.restoring import is_shared_with
from jobs.runner.work import Record


def work_folders(attempt: Path) -> list[str]:
    return [f"{attempt}/{name}" for name in layout.work_folders(str(attempt))]


def keep_outputs(attempt: Path) -> None:
    """Call once none of the attempt's processes is left."""
    roots = [*work_folders(attempt), str(attempt / layout.OUTPUTS)]
    filled = [root for root in roots if os.path.isdir(root) and _reduce(Record.of(root))]
    if len(filled) > 1:
        _store_equals_once(filled)


def carry_over(previous: Path, attempt: Path) -> None:
    attempt.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in layout.KEPT:
        with suppress(FileNotFoundError):
            (previous / name).rename(attempt / name)


def adopt_work_folders(attempt: Path) -> None:
    """From format 1, where a work folder lay in `scratch` and had no record."""
    for work in attempt.glob(f"tasks/*/{layout.SCRATCH}/{layout.WORK}"):
        _adopt(attempt, work)


def _adopt(attempt: Path, work: Path) -> None:
    task = work.parent.parent
    if not (started := documents.read(str(task / layout.STARTED))):
        return
    record = Record(str(attempt / layout.work_folder(int(task.name))))
    for path, info in trees.walk(str(work)):
        if stat.S_ISDIR(info.st_mode):
            record.given[path] = []
        elif info.st_mtime < started["started_at"]:
            record.given[path] = [info.st_size, info.st_mtime_ns, -1]
    (attempt / layout.WORK).mkdir(exist_ok=True)
    record.save()
    work.rename(record.root)


def _reduce(record: Record) -> bool:
    """Return whether anything is left."""
    before, root = str(record.document()), record.root
    record.unlock()
    left_out, folders, changed, times = [], [], {}, {}
    for path, info, kind in record.sort():
        if stat.S_ISDIR(info.st_mode):
            times[path] = info.st_mtime_ns
        if kind == "left out":
            left_out.append(path)
        elif kind == "given" and stat.S_ISDIR(info.st_mode):
            folders.append(path)
        elif kind == "given":
            os.unlink(f"{root}/{path}")
        else:
            if path in record.given:
                changed[path] = record.given[path]
            if stat.S_ISLNK(info.st_mode):
                _make_portable(record, path, info)
    _remove_if_empty(root, folders)
    trees.set_times(root, times)
    record.given = changed
    if str(record.document()) != before:
        record.save()  # Before what it names is gone.
    for path in left_out:
        remove_tree(Path(root, path))
    if left_out:
        _remove_if_empty(root, folders)
        trees.set_times(root, times)
    return bool(os.listdir(root))


def _remove_if_empty(root: str, folders: list[str]) -> None:
    for path in reversed(folders):
        with suppress(OSError):
            os.rmdir(f"{root}/{path}")


def _make_portable(record: Record, path: str, info: os.stat_result) -> None:
    link = f"{record.root}/{path}"
    if (target := record.link_target(path)) != os.readlink(link):
        os.symlink(target, draft := _beside(record.root))
        os.chown(draft, info.st_uid, info.st_gid, follow_symlinks=False)
        trees.copy_facts(info, draft)
        _replace(draft, link)


def _store_equals_once(roots: list[str]) -> None:
    """Workers often write the same file, and scripts copy theirs to the output folder."""
    first: dict[tuple[str, int, int], str] = {}
    for root in roots:
        for path, info in trees.walk(root):
            if not stat.S_ISREG(info.st_mode):
                continue
            file = f"{root}/{path}"
            original = first.setdefault((path, info.st_size, info.st_mode), file)
            with suppress(OSError):  # Then it stays a file of its own.
                if original != file and info.st_nlink == 1 and filecmp.cmp(original, file, False):
                    os.link(original, draft := _beside(root))
                    _replace(draft, file)
    filecmp.clear_cache()


def _beside(root: str) -> str:
    with suppress(FileNotFoundError):
        os.unlink(f"{root}.draft")
    return f"{root}.draft"


def _replace(draft: str, path: str) -> None:
    """Scripts look for the newest folder, so its time stays."""
    folder = os.stat(os.path.dirname(path))
    os.replace(draft, path)
    os.utime(os.path.dirname(path), ns=(folder.st_atime_ns, folder.st_mtime_ns))


def bytes_to_restore(
    earlier: Path, tasks: int, *, in_place: bool, lends: bool, skip: Collection[str] = ()
) -> int:
    """With `in_place`, each folder has its own files already, as on a retry."""
    outputs, works = str(earlier / layout.OUTPUTS), work_folders(earlier)
    sizes = [copy_sizes(root) for root in works]
    everything = {path: size for own in sizes for path, size in own.items() if path not in skip}
    total = (tasks + lends) * sum(everything.values())
    if not in_place:
        return total + sum(copy_sizes(outputs).values())
    for index, (root, own) in enumerate(zip(works, sizes)):
        others = [outputs, *works[:index]]
        shared = {p for p in own if is_shared_with(others, p, os.lstat(f"{root}/{p}"))}
        total -= sum(everything[path] for path in own.keys() - shared)
    return total


def copy_sizes(root: str, *, keeps_hard_links: bool = True) -> dict[str, int]:
    """The bytes that a copy takes, by path."""
    seen: set[int] = set()
    sizes = {}
    for path, info in [("", os.lstat(root))] if os.path.isfile(root) else trees.walk(root):
        is_again = keeps_hard_links and info.st_ino in seen
        sizes[path] = 0 if is_again else max(512 * info.st_blocks, trees.BLOCK_BYTES)
        if info.st_nlink > 1:
            seen.add(info.st_ino)
    return sizes
