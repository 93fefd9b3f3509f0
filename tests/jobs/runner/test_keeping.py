"""An attempt's folders from its end to the next one's start, without running anything."""

import os
from contextlib import contextmanager
from pathlib import Path

import pytest

from jobs.engines.outputs import Outputs
from jobs.runner import keeping, trees
from jobs.runner.restoring import DiskSource, Incoming, hand_over
from jobs.runner.store import DiskStore
from jobs.runner.work import EXCLUDED, MAX_NOTES, REMADE, UNLOCKED, Record

NOBODY = 65534


@contextmanager
def as_an_ordinary_user(folder):
    if user := os.geteuid():
        yield
        return
    hand_over(str(folder), NOBODY)
    os.seteuid(NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


def write(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(os.fsencode(path))


def work_folder(attempt, *paths, **record):
    write(attempt / "work/0", *paths)
    Record(str(attempt / "work/0"), record).save()


def outputs_in(attempt, tasks=1):
    return Outputs([DiskStore(attempt)], tasks)


def paths_in(attempt, tasks=1):
    return [item.path for item in outputs_in(attempt, tasks).outputs()]


@pytest.mark.parametrize("again", ["earlier", "later"], ids=["retry", "resume"])
def test_the_newest_checkpoint_is_still_the_newest_with_other_workers_files_in_it(tmp_path, again):
    times = {"ckpt/a": 3000, "ckpt/b": 1000, "ckpt/c": 2000}
    works = [tmp_path / f"earlier/work/{index}" for index in range(2)]
    for index, work in enumerate(works):
        for folder, seconds in times.items():
            write(work, f"{folder}/rank{index}.pt")
            os.utime(work / folder, (seconds, seconds))
    work = tmp_path / again / "work/0"

    incoming = Incoming(str(work), f"{tmp_path}/new", trees.Room(str(tmp_path), 0))
    if work not in works:
        incoming.restore(DiskSource(str(works[0])), is_own=True)
    incoming.restore(DiskSource(str(works[1])), is_own=False)
    incoming.move_in(exclude=[])

    assert sorted(os.listdir(work / "ckpt/a")) == ["rank0.pt", "rank1.pt"]
    assert {folder: (work / folder).stat().st_mtime for folder in times} == times
    keeping.keep_outputs(tmp_path / again)
    assert os.listdir(work / "ckpt/a") == ["rank0.pt"]
    assert {folder: (work / folder).stat().st_mtime for folder in times} == times


def test_a_folder_is_not_listed_again_for_each_file_that_is_left_out(tmp_path, monkeypatch):
    images = [f"data/train/{number}.jpg" for number in range(100)]
    work_folder(
        tmp_path, "model.pt", *images, given={"data": [], "data/train": []}, exclude=["*.jpg"]
    )
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))

    keeping.keep_outputs(tmp_path)

    assert listdir(tmp_path / "work/0") == ["model.pt"]
    assert len(listed) < 10


def test_many_caches_do_not_hide_what_else_was_left_out(tmp_path):
    caches = [f"{number}/__pycache__/a.pyc" for number in range(MAX_NOTES + 10)]
    deep = [f"{number}/deep/model.tmp" for number in range(MAX_NOTES + 10)]
    work_folder(tmp_path, *caches, *deep, exclude=["*.tmp"])

    keeping.keep_outputs(tmp_path)

    counts = {why: len(paths) for why, paths in outputs_in(tmp_path).notes().items()}
    assert counts == {REMADE: MAX_NOTES, EXCLUDED: MAX_NOTES}


def test_a_pattern_for_folders_spares_a_file_of_that_name(tmp_path):
    work_folder(tmp_path, "data/a", "model/data", exclude=["data/"])

    assert paths_in(tmp_path) == ["model/data"]
    keeping.keep_outputs(tmp_path)
    assert sorted(dict(trees.walk(f"{tmp_path}/work/0"))) == ["model", "model/data"]
    assert outputs_in(tmp_path).read_output("model/data", 0, 5) == b"model"


def test_paging_goes_on_after_a_name_that_is_not_utf8(tmp_path):
    work_folder(tmp_path, "\\xe8", "z", "\udce9/1", "\udce9/2", "\udcea")
    items = list(outputs_in(tmp_path).outputs())

    for index, item in enumerate(items):
        assert list(outputs_in(tmp_path).outputs(after=item.printable)) == items[index + 1 :]


@pytest.mark.parametrize(("deleted", "left"), [("best", "best"), ("best.task1", "best/model.pt")])
def test_of_a_folder_and_a_file_of_one_name_only_the_one_named_is_deleted(tmp_path, deleted, left):
    write(tmp_path, "work/0/best/model.pt", "work/1/best")
    assert paths_in(tmp_path, 2) == ["best/model.pt", "best.task1"]

    outputs_in(tmp_path, 2).delete([deleted])

    assert paths_in(tmp_path, 2) == [left]


def test_a_portal_that_is_not_root_keeps_and_restores_what_a_task_has_locked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # An ordinary user may not enter the folders above.
    work, kept = Path("first/work/0"), ["closed/a", "frozen/b", "secret", "unentered/c"]
    modes = {"closed/a": 0, "closed": 0, "frozen": 0o555, "secret": 0, "unentered": 0o644, ".": 0}
    with as_an_ordinary_user(tmp_path):
        work_folder(Path("first"), *kept, "frozen/__pycache__/b.pyc")
        for path, mode in modes.items():
            (work / path).chmod(mode)

        keeping.keep_outputs(Path("first"))
        incoming = Incoming("second", "new", trees.Room(".", 0))
        incoming.restore(DiskSource(str(work)), is_own=True)
        incoming.move_in(exclude=[])

        assert [Path("second", path).read_text() for path in kept] == kept
        assert os.listdir("second/frozen") == ["b"]
    assert outputs_in(Path("first")).notes()[UNLOCKED] == sorted(modes)[1:]
