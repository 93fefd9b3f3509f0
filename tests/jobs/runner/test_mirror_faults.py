"""What a node's disk does to the copy in HDFS, for which a folder here stands in."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from jobs.runner import trees
from jobs.runner.work import Record
from jobs.runner.yarn import mirrors
from jobs.runner.yarn.mirrors import OutputMirror
from tests.jobs.runner.test_keeping import as_an_ordinary_user, write


class Folder:
    def __init__(self, root):
        self.root = root

    def draft(self, content, size, number, like):
        (self.root / f"draft-{number}").write_bytes(content.read(size))
        return f"draft-{number}"

    def make_folder(self, path):
        (self.root / path).mkdir(parents=True, exist_ok=True)

    def reveal(self, draft, path):
        (self.root / draft).rename(self.root / path)

    def publish_bytes(self, path, content):
        (self.root / path).write_bytes(content)

    def delete(self, path):
        (Path.rmdir if (self.root / path).is_dir() else Path.unlink)(self.root / path)


@pytest.fixture
def work(tmp_path):
    write(tmp_path / "container/work", "ckpt/a/last.pt")
    return tmp_path / "container/work"


@pytest.fixture
def sync(tmp_path, work):
    """Copies, and returns the files that are stored then."""
    mirror = OutputMirror(Folder(tmp_path), Record(str(work)), "stored")

    def sync():
        mirror.sync(final=True)
        found = dict(trees.walk(f"{tmp_path}/stored"))
        return [path for path in found if (tmp_path / "stored" / path).is_file()]

    assert sync() == ["ckpt/a/last.pt"]
    return sync


def test_checkpoints_stay_when_a_restarted_node_clears_the_container_away(work, sync):
    work.parent.rename(work.parent.with_name("container_DEL"))

    assert sync() == ["ckpt/a/last.pt"]


def test_checkpoints_stay_when_the_disk_fails(work, sync, monkeypatch, tmp_path):
    def scandir(path, real=os.scandir):
        if path == f"{work}/ckpt":
            raise OSError(errno.EIO, "Input/output error")
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        with pytest.raises(OSError, match=r"ckpt: .* Input/output"):
            sync()

    assert (tmp_path / "stored/ckpt/a/last.pt").exists()


def test_a_file_can_take_the_place_of_a_folder_and_a_folder_that_of_a_file(work, sync):
    shutil.rmtree(work / "ckpt")
    write(work, "ckpt")
    assert sync() == ["ckpt"]

    (work / "ckpt").unlink()
    write(work, "ckpt/b/last.pt")
    assert sync() == ["ckpt/b/last.pt"]


@pytest.mark.parametrize("locked", [".", "ckpt"])
def test_a_task_that_locks_its_folders_loses_nothing(work, tmp_path, monkeypatch, locked):
    monkeypatch.chdir(tmp_path)  # An ordinary user may not enter the folders above.
    monkeypatch.setattr(mirrors, "SETTLED_SECONDS", 0)
    mirror = OutputMirror(Folder(Path()), Record("container/work"), "stored")
    with as_an_ordinary_user(tmp_path):
        mirror.sync(final=False)
        write(Path("container/work"), "ckpt/best.pt")
        Path("container/work", locked).chmod(0o644)

        mirror.sync(final=False)
        assert os.listdir("stored/ckpt") == ["a"]

        mirror.sync(final=True)
        assert sorted(os.listdir("stored/ckpt")) == ["a", "best.pt"]
