import json
import os

import pytest

from jobs.engines.slurm.staging import WITHIN_OUTPUTS
from jobs.runner.slurm import transfer
from jobs.runner.trees import Room


def item(kind, path, detail=""):
    return transfer.ITEM + json.dumps([kind, path, detail, 0, 0o4755, 0]).encode()


def receive(messages, folder):
    folder.mkdir()
    transfer.unpack(messages, str(folder), Room(str(folder), 0), WITHIN_OUTPUTS.fullmatch)


def test_a_tree_arrives_with_its_links_holes_modes_and_times(tmp_path):
    (sent := tmp_path / "a/outputs").mkdir(parents=True)
    name = os.fsdecode(b"gr\xf6\xdfe\n")
    with open(sent / name, "wb") as file:
        file.write(content := os.urandom(600_000))
        file.truncate(50 << 20)
    os.chmod(sent / name, 0o750)
    os.link(sent / name, sent / "same")
    os.symlink("/etc/hostname", sent / "outside")
    os.mkfifo(sent / "pipe")
    os.utime(sent, ns=(5, 5))

    receive(transfer.pack(str(tmp_path / "a"), ["outputs", "absent"]), tmp_path / "b")

    got = tmp_path / "b/outputs"
    info, before = os.stat(got / name), os.stat(sent / name)
    assert sorted(os.listdir(got)) == sorted([name, "same", "outside"])
    assert (got / "same").read_bytes() == content.ljust(50 << 20, b"\0")
    assert (info.st_nlink, info.st_mode, info.st_mtime_ns) == (2, *before[:1], before.st_mtime_ns)
    assert info.st_blocks * 512 < 1 << 20
    assert (os.readlink(got / "outside"), os.stat(got).st_mtime_ns) == ("/etc/hostname", 5)


@pytest.mark.parametrize(
    "items",
    [
        [("file", "../escaped")],
        [("file", "/escaped")],
        [("link", "outputs", "..")],
        [("link", "outputs.json", "/etc/passwd")],
        [("folder", "work"), ("link", "work/0", "/")],
        [("folder", "outputs"), ("link", "outputs/up", "../.."), ("file", "outputs/up/escaped")],
        [("folder", "outputs"), ("link", "outputs/a", "../../escaped"), ("file", "outputs/a")],
        [("folder", "outputs"), ("same", "outputs/key", "../key")],
    ],
)
def test_a_gate_that_was_tampered_with_reaches_nothing_outside(tmp_path, items):
    (tmp_path / "key").touch()

    with pytest.raises((ValueError, FileExistsError)):
        receive([item(*each) for each in items], tmp_path / "b")

    assert sorted(os.listdir(tmp_path)) == ["b", "key"]
