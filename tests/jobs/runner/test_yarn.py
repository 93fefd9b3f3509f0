"""The parts of the runner that no sandbox container reaches."""

import subprocess
import sys

from hypothesis import given, settings
from hypothesis import strategies as st

from jobs.runner.files.entries import Entry
from jobs.runner.files.placing import place_files
from jobs.runner.yarn import heartbeat
from jobs.runner.yarn.assigned import (
    assigned_devices,
    gpus_that_open,
    uuids_by_minor,
    visible_devices,
)
from jobs.runner.yarn.stored import real_path, stored_path
from tests.support import free_port


@settings(derandomize=True, database=None)
@given(st.lists(st.sampled_from([*"%:/a.é\n\udcff", "%41", ".snapshot"])).map("".join))
def test_any_name_is_stored_in_a_form_that_hdfs_takes_and_reads_back(path):
    stored = stored_path(path)

    assert real_path(stored) == path
    assert stored.isprintable()
    assert ":" not in stored
    assert ".snapshot" not in stored.split("/")


def test_a_runner_whose_master_falls_silent_stops(monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENCE_SECONDS", 0.3)
    beating = heartbeat.Heartbeat(f"127.0.0.1:{free_port()}", "secret", 0, grace_seconds=7)

    beating.start()

    assert beating.answered.wait(30)
    assert (beating.grace_seconds, beating.peers) == (7, None)


def test_without_an_answer_from_its_node_a_runner_does_not_guess():
    assert assigned_devices(f"http://127.0.0.1:{free_port()}", "alice", "acme.com/npu", 1) is None


def test_gpus_are_otherwise_those_whose_files_open(tmp_path):
    for name in ("nvidia1", "nvidiactl", "nvidia-uvm"):
        (tmp_path / name).touch()
    (tmp_path / "nvidia0").mkdir()  # Opening it for writing fails, as for a card that is denied.
    (tmp_path / "0000:3b:00.0").mkdir()
    information = "Model: \t\t Tesla T4\nGPU UUID: \t GPU-12ab-34\nDevice Minor: \t 1\n"
    (tmp_path / "0000:3b:00.0" / "information").write_text(information)

    assert gpus_that_open(tmp_path) == ["1"]
    assert uuids_by_minor(tmp_path) == {"1": "GPU-12ab-34"}


def test_gpus_are_numbered_only_where_yarn_has_shut_out_the_others(tmp_path, monkeypatch):
    uuids = {"1": "GPU-b", "2": "GPU-c"}
    monkeypatch.setattr("jobs.runner.yarn.assigned.uuids_by_minor", lambda: uuids)
    (tmp_path / "nvidia2").touch()
    assert visible_devices(["GPU-c"], tmp_path)["CUDA_VISIBLE_DEVICES"] == "0"
    (tmp_path / "nvidia1").touch()
    assert visible_devices(["GPU-c"], tmp_path)["CUDA_VISIBLE_DEVICES"] == "GPU-c"


def test_a_read_only_script_imports_the_entry_beside_it(tmp_path):
    files, work = [], tmp_path / "work"
    for index, (name, text) in enumerate({"a.py": "import b", "b.py": "print('found')"}.items()):
        (tmp_path / str(index)).mkdir()  # A NodeManager keeps each file in a folder of its own.
        (path := tmp_path / str(index) / name).write_text(text)
        files.append(Entry(index, "file", path, name, name, writable=False))

    place_files(files, {"unpacked_mib": 1, "members": 10}, work)

    assert subprocess.check_output([sys.executable, work / "a.py"]) == b"found\n"
