import io
import json
import os
import re
import sqlite3
import tarfile
from contextlib import closing

import pytest

from portal.backup import BackupError
from portal.backup.container import FORMAT, reading, writing, zstd
from portal.backup.files import Copier
from tests.portal.backup.archives import extract
from tests.running_portal import Portal


def files_in(home):
    found = (path.relative_to(home) for path in home.rglob("*") if not path.is_dir())
    return {str(path) for path in found if path.parts[0] != "run"}


def with_manifest(backup, **changes):
    result = io.BytesIO()
    with (
        tarfile.open(fileobj=io.BytesIO(zstd.decompress(backup))) as old,
        tarfile.open(fileobj=result, mode="w") as new,
    ):
        first = old.next()
        text = json.dumps(json.load(old.extractfile(first)) | changes).encode()
        first.size = len(text)
        new.addfile(first, io.BytesIO(text))
    return zstd.compress(result.getvalue())


def flipped(backup):
    """Within the upload, which does not compress: only the checksum can tell."""
    middle = len(backup) // 2
    return backup[:middle] + bytes([backup[middle] ^ 1]) + backup[middle + 1 :]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda good: b"", "is not a gpuyard backup"),
        (lambda good: b"name,gpus\n", "is not a gpuyard backup"),
        (lambda good: zstd.compress(bytes(10240)), "is not a gpuyard backup"),
        (lambda good: good[: len(good) // 2], "is damaged"),
        (lambda good: good[:-3], "cut short"),
        (lambda good: with_manifest(good), "its end is missing"),
        (lambda good: with_manifest(good, format=FORMAT + 1, gpuyard="9.0"), "made by gpuyard 9.0"),
    ],
)
def test_a_bad_file_says_what_is_wrong(original, tmp_path, spoil, words):
    (tmp_path / "bad").write_bytes(spoil(original.file.read_bytes()))
    with pytest.raises(BackupError, match=words), reading(tmp_path / "bad") as reader:
        reader.manifest(), list(reader.members())


def test_a_restore_that_fails_at_the_very_end_leaves_nothing(original, tmp_path):
    (tmp_path / "bad").write_bytes(flipped(original.file.read_bytes()))
    done = (portal := Portal(tmp_path)).run("restore", "bad", check=False)
    assert re.fullmatch("Error: bad is damaged: .*checksum. Nothing was restored.\n", done.stderr)
    assert files_in(portal.home) == {"gpuyard.sqlite3"}
    with closing(sqlite3.connect(portal.home / "gpuyard.sqlite3")) as database:
        assert not database.execute("SELECT * FROM sqlite_master").fetchall()


def test_a_folder_that_holds_a_portal_is_refused(original, tmp_path):
    (portal := Portal(tmp_path)).home.mkdir()
    (portal.home / "secret_key").write_text("ours")
    assert "is not empty" in portal.run("restore", original.file, check=False).stderr
    assert files_in(portal.home) == {"secret_key"}
    assert "already running" in original.portal.run("restore", original.file, check=False).stderr


def test_a_backup_replaces_only_a_backup_and_only_once_it_is_whole(original, tmp_path):
    (file := tmp_path / "nightly").write_bytes(earlier := original.file.read_bytes())
    with pytest.raises(KeyboardInterrupt), writing(file):
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == ["nightly"] and file.read_bytes() == earlier
    file.write_text("a thesis")
    with pytest.raises(BackupError, match="left as it is"), writing(file):
        pass


@pytest.mark.parametrize("name", ["attempts/../escaped", "attempts/link/escaped", "secret_key"])
def test_no_member_lands_outside_its_folders(tmp_path, name):
    link = tarfile.TarInfo("attempts/link")
    link.type, link.linkname = tarfile.SYMTYPE, ".."
    with writing(tmp_path / "backup") as writer:
        writer.add_bytes("gpuyard-backup.json", b"{}")
        writer.add(link)
        writer.add_bytes(name, b"text")
    with pytest.raises(BackupError, match="damaged"):
        extract(tmp_path / "backup", tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["attempts", "backup"]


@pytest.mark.parametrize(
    "target",
    [
        *("secret_key", "{home}/secret_key", "attempts/1-a/../../secret_key", "keys/keytab"),
        *("attempts/1-a/home/secret_key", "attempts/1-a/key", "attempts/1-a/missing"),
        "attempts/2-b/model.pt",
    ],
)
def test_a_hard_link_leads_only_to_a_file_of_the_same_job(tmp_path, target):
    (tmp_path / "secret_key").write_text("ours")
    with writing(tmp_path / "backup") as writer:
        for name in ("gpuyard-backup.json", "keys/keytab", "attempts/2-b/model.pt"):
            writer.add_bytes(name, b"{}")
        for name, kind, leads_to in [
            ("home", tarfile.SYMTYPE, "../.."),
            ("key", tarfile.SYMTYPE, "../../secret_key"),
            ("stolen", tarfile.LNKTYPE, target.format(home=tmp_path)),
        ]:
            link = tarfile.TarInfo(f"attempts/1-a/{name}")
            link.type, link.linkname = kind, leads_to
            writer.add(link)
    with pytest.raises(BackupError, match="damaged"):
        extract(tmp_path / "backup", tmp_path)
    assert sorted(os.listdir(tmp_path / "attempts/1-a")) == ["home", "key"]


@pytest.mark.parametrize(
    "headers",
    [
        *({"GNU.sparse.map": table} for table in ("-512,4", "0,-4", "2,4", "x,y")),
        *({"mtime": time} for time in ("nan", "1e999999", "soon")),
    ],
    ids=str,
)
def test_impossible_holes_and_times_are_damage(tmp_path, headers):
    member = tarfile.TarInfo("attempts/1-a/model.pt")
    member.size, member.pax_headers = 4, headers
    with writing(tmp_path / "backup") as writer:
        writer.add_bytes("gpuyard-backup.json", b"{}")
        writer.add(member, io.BytesIO(b"data"))
    with pytest.raises(BackupError, match="damaged"):
        extract(tmp_path / "backup", tmp_path)


def test_an_output_that_shrinks_meanwhile_is_reported_and_spoils_nothing(tmp_path):
    (outputs := tmp_path / "attempts/1-key/1/outputs").mkdir(parents=True)
    (outputs / "model.pt").write_bytes(b"weights")
    os.utime(outputs / "model.pt", (0, 0))
    warnings = []
    with writing(tmp_path / "backup") as writer:
        writer.add_bytes("gpuyard-backup.json", b"{}")
        add = writer.add

        def add_as_the_job_saves_again(member, content=None):
            if member.name.endswith(".pt"):
                (outputs / "model.pt").write_bytes(b"new")
            add(member, content)

        writer.add = add_as_the_job_saves_again
        Copier(tmp_path, writer, warnings.append).copy_attempts(last_job=1)
    assert len(warnings) == 1 and "model.pt was being written" in warnings[0]
    with reading(tmp_path / "backup") as reader:
        assert [member.size for member in reader.members()] == [0, len(b"weights")]
