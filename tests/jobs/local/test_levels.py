"""What users and admins are told about isolation, and what happens where it is required."""

from pathlib import Path
from unittest.mock import patch

import pytest

from jobs.clusters import this_machine
from jobs.clusters.isolation_checks import check_isolation, note_cgroups
from jobs.errors import Invalid
from jobs.machine.bubblewrap import Unconfined
from jobs.machine.cgroups import CONTROLLERS, Cgroups
from jobs.models import Job
from jobs.spec import parse_spec
from jobs.submission.actions import submit_job
from portal import options
from tests.jobs.files.conftest import finish
from tests.jobs.local.tasks import confine_by

GREEDY = "python -c \"import time; data = b'x' * (150 << 20); time.sleep(60)\""


@pytest.fixture
def submit(machine, owner):
    return lambda command, **spec: submit_job(
        owner=owner, spec=parse_spec({"command": command, **spec})
    )


@pytest.fixture
def lose_isolation(monkeypatch):
    def lose():
        problems = dict.fromkeys(CONTROLLERS, "It is read-only.")
        monkeypatch.setattr(this_machine, "local_confinement", lambda: Unconfined("It is missing."))
        monkeypatch.setattr(this_machine, "local_cgroups", lambda: Cgroups(problems=problems))

    return lose


@pytest.fixture
def small_machine(settings):
    settings.LOCAL_MEMORY_MIB = 100


@pytest.mark.parametrize(
    ("resources", "words"),
    [
        ({"memory": "64M"}, "64M of memory, which `resources.memory` asks for. Raise that"),
        ({"gpus": 2}, "50M of memory, which is the share for 2 GPUs. Set `resources."),
        ({}, "100M of memory, which is the default without GPUs. Set `resources.memory` to more"),
    ],
)
def test_out_of_memory_says_where_the_limit_came_from(small_machine, submit, resources, words):
    job = finish(submit(GREEDY, resources=resources))

    assert (job.state, job.reason) == ("failed", "out_of_memory")
    assert words in job.message


def test_the_page_and_the_api_tell_what_a_task_really_got(
    submit, lose_isolation, client, owner, settings
):
    settings.ALLOW_UNCONFINED = True
    layers = {this_machine.machine().layer, *this_machine.local_cgroups().parents} - {"unconfined"}
    client.force_login(owner)

    def told(job):
        (task,) = client.get(f"/api/v1/jobs/{job.pk}/").json()["attempts"][0]["tasks"]
        return task["isolation"], task["isolation_layers"], client.get(job.get_absolute_url()).text

    first = finish(submit("true"))
    lose_isolation()
    second = finish(submit("true"))

    _, got, page = told(first)
    assert set(got) - {"memory-watch"} == layers
    assert ("Memory:</span> limited by a cgroup" in page) == ("memory-cgroup" in layers)
    assert ("are hidden" in page) == ("bubblewrap" in layers)
    isolation, got, page = told(second)
    assert (isolation, got) == ("unconfined", ["memory-watch"])
    assert "able to open any" in page and "watched" in page and "Unconfined." in page


def test_without_confinement_only_admins_jobs_run(submit, lose_isolation, admin):
    waiting = submit("echo ran")
    lose_isolation()

    with pytest.raises(Invalid, match=r"only admins'.*GPUYARD_ALLOW_UNCONFINED.*It is missing"):
        submit("true")
    job = finish(waiting)
    assert (job.state, job.reason, job.log) == ("failed", "launch", "")
    assert "GPUYARD_ALLOW_UNCONFINED" in job.message
    assert finish(submit_job(owner=admin, spec=parse_spec({"command": "echo ran"}))).log == "ran\n"


def test_landlock_does_not_pass_for_a_required_bubblewrap(submit, monkeypatch, settings):
    confine_by("landlock", monkeypatch)
    bubblewrap, landlock, *_ = check_isolation()
    assert (bubblewrap.level, landlock.level) == ("warning", "ok")
    assert "It is missing." in bubblewrap.text and "landlock" in landlock.subject

    settings.REQUIRED_ISOLATION = ("bubblewrap",)
    with pytest.raises(Invalid, match="requires the isolation `bubblewrap`"):
        submit("true")


def test_a_required_layer_refuses_new_jobs_and_fails_waiting_ones(submit, lose_isolation, settings):
    waiting = submit("echo ran")
    settings.REQUIRED_ISOLATION, settings.ALLOW_UNCONFINED = ("bubblewrap",), True
    lose_isolation()

    with pytest.raises(Invalid, match=r"requires the isolation `bubblewrap`.*It is missing"):
        submit("true")

    job = finish(waiting)
    assert (job.state, job.reason, job.log, Job.objects.count()) == ("failed", "launch", "", 1)
    assert "requires the isolation `bubblewrap`" in job.message


def test_doctor_warns_of_missing_layers_and_fails_required_ones(lose_isolation, settings):
    lose_isolation()
    settings.REQUIRED_ISOLATION, settings.READABLE_FOLDERS = ("device-cgroup",), ("/usr", "/gone")

    findings = list(check_isolation())

    assert [finding.level for finding in findings] == ["warning", "failure", *["warning"] * 4]
    assert "Only admins' jobs" in findings[0].text
    assert "It is read-only." in findings[1].text and "/gone" in findings[-1].text


def test_doctor_reports_the_portals_cgroups_and_not_its_shells(lose_isolation, settings, tmp_path):
    settings.HOME = tmp_path
    (tmp_path / "run").mkdir(exist_ok=True)
    with patch("jobs.clusters.isolation_checks.local_cgroups", Cgroups):
        note_cgroups()
    lose_isolation()

    assert [finding.level for finding in check_isolation()] == ["warning", *["ok"] * 4]


def test_the_settings_take_lists():
    assert options.isolation_layers("Bubblewrap, memory-cgroup") == ("bubblewrap", "memory-cgroup")
    folders = options.readable_folders(Path("/srv/state"), "/opt/my cuda/, /nix:/run/opengl-driver")
    assert folders == ("/opt/my cuda", "/nix", "/run/opengl-driver")


def test_an_unknown_layer_is_refused_with_the_choices():
    with pytest.raises(ValueError, match="bubblewrap, device-cgroup, memory-cgroup"):
        options.isolation_layers("docker")


@pytest.mark.parametrize(
    "folder", ["opt", "/", "/tmp", "/var", "/dev/shm", "//dev", "/opt/../proc", "/srv/state/files"]
)
def test_a_readable_folder_may_not_undo_the_confinement(folder):
    with pytest.raises(ValueError, match=folder):
        options.readable_folders(Path("/srv/state"), folder)
