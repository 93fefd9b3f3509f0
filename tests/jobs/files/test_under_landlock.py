"""A job's files where nothing can be mounted."""

import pytest

from jobs.errors import Invalid
from jobs.lifecycle import steps
from jobs.models import ServerFolder
from tests.jobs.files.conftest import finish
from tests.jobs.local.tasks import confine_by
from tests.jobs.localization.packing import tarred

DATA = tarred({"set/a.txt": b"one\n"}, "gz")
CHANGE = "chmod u+w data/set data/set/a.txt; echo two > data/set/a.txt; rm data/set/a.txt"


def test_a_read_only_entry_is_not_copied_and_cannot_be_changed(run, upload, monkeypatch):
    confine_by("landlock-4", monkeypatch)
    data = upload("data.tgz", DATA)
    command = f"(set +e; {CHANGE}) 2>/dev/null || true; cat data/set/a.txt; test -L data"

    writer = run(CHANGE, f"{data}:./data:rw")
    first = run(f"{command}; [ $GPUYARD_ATTEMPT = 2 ]", f"{data}:./data:ro", retries=1)
    resumed = run(command, f"{data}:./data:ro", resume=first.pk)

    assert [job.state for job in (writer, first, resumed)] == ["succeeded"] * 3
    assert first.log == resumed.log == "one\n"
    with pytest.raises(Invalid, match="needs bubblewrap"):
        run("true", f"{data}:/data")


def test_a_server_folder_is_open_only_as_far_as_the_job_asked(run, owner, tmp_path, monkeypatch):
    confine_by("landlock-4", monkeypatch)
    for name in ("in", "out", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_text(f"{name}\n")
    for path in (tmp_path, *tmp_path.rglob("*")):
        path.chmod(0o777)
    ServerFolder.objects.create(path=tmp_path).writers.add(owner.memberships.get().team)
    tries = "cat $to/file; touch $to/new && chmod 600 $to/new && echo written"
    command = f"set +e; for to in in out {tmp_path}/other; do {tries}; done 2>/dev/null; true"

    job = run(command, f"{tmp_path}/in:./in:ro", f"{tmp_path}/out:./out:rw")

    assert job.log.split() == ["in", "out", "written"]
    assert list(tmp_path.glob("*/new")) == [tmp_path / "out" / "new"]


def test_files_that_were_made_ready_for_bubblewrap_are_made_ready_again(
    submit, upload, monkeypatch
):
    job = submit("cat data/set/a.txt", f"{upload('data.tgz', DATA)}:./data:ro")
    steps.prepare(job.pk)
    confine_by("landlock", monkeypatch)

    assert finish(job).log == "one\n"
