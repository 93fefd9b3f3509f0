import os

import pytest

from jobs.runner import trees
from jobs.runner.restoring import Incoming
from jobs.runner.work import Record
from jobs.runner.yarn.stored import StoredFile, sources_among


@pytest.mark.parametrize(
    ("pattern", "left_out", "kept"),
    [
        ("*.tmp", "a/b/c.tmp", "a.tmp.pt"),
        ("data/", "runs/data", "database"),
        ("./data", "data", "runs/data"),
        ("/data/*.npy", "data/a.npy", "data/deep/a.npy"),
        ("runs/**/cache", "runs/a/b/cache", "other/cache"),
        ("**/wandb", "wandb", "wandb.txt"),
        ("samples/**", "samples/1.png", "other/samples/1.png"),
    ],
)
def test_a_pattern_leaves_out_what_git_would_ignore(pattern, left_out, kept):
    record = Record("work/0", {"exclude": [pattern]})

    assert record.excludes(left_out)
    assert not record.excludes(kept)


def test_nothing_in_hdfs_can_have_a_file_written_outside_its_folder(tmp_path):
    (outside := tmp_path / "outside").mkdir()
    target = os.fsencode(outside)
    names = ["a%link", "a/x", "b/x", "b%link", "%2E%2E/outside/x", "..%2Foutside%2Fx", "c%00"]
    files = {f"outputs/{name}": StoredFile(len(target), 1000, 0o4777) for name in names}
    outputs, _ = sources_among(files, lambda path: {"given": 3}, lambda _, to: to.write(target))
    incoming = Incoming(f"{tmp_path}/outputs", f"{tmp_path}/new", trees.Room(str(tmp_path), 0))

    incoming.restore(outputs, is_own=True)
    incoming.move_in(exclude=[])

    assert not os.listdir(outside)
    assert sorted(dict(trees.walk(f"{tmp_path}/outputs"))) == ["a", "b", "b/x"]
    assert not (tmp_path / "outputs/b/x").stat().st_mode & 0o4000
