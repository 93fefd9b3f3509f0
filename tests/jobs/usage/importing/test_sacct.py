"""`gpuyard import` with the output of `sacct -P`, and beside a cluster that reports the same."""

import csv
import io
import re
from datetime import UTC, date, datetime, timedelta
from importlib import import_module

import pytest
from click.testing import CliRunner
from django.apps import apps

from devices.models import Cluster
from jobs.engines.runs import Run
from jobs.lifecycle import states
from jobs.models import Allocation, Job, Team
from jobs.usage.importing.loading import check
from jobs.usage.ledger.groups import map_group
from jobs.usage.ledger.rollups import differences
from jobs.usage.ledger.run_ledger import RunLedger
from jobs.usage.reports.demand import demand_report
from jobs.usage.reports.report import usage_report
from jobs.usage.reports.scope import Scope
from portal.cli import main
from tests.support import shared_data

pytestmark = pytest.mark.database
SCOPE = (date(2024, 1, 1), date(2026, 12, 31))
DAY = "2026-03-20T"
JOBS = f"""\
JobID|JobName|User|Account|State|Submit|Start|End|AllocTRES
11|train|ana|vision|COMPLETED|{DAY}09:30:07|{DAY}10:00:07|{DAY}12:00:07|gres/gpu:h100=2,gres/gpu=2
11.batch|batch||vision|COMPLETED|{DAY}10:00:07|{DAY}10:00:07|{DAY}12:00:07|gres/gpu=2
11.extern|extern||vision|COMPLETED|{DAY}10:00:07|{DAY}10:00:07|{DAY}12:00:07|gres/gpu=2
12_3|sweep|ben|nlp|CANCELLED by 1|{DAY}10:00:09|{DAY}10:00:09|{DAY}11:00:09|gres/gpu:rtx_2080_ti=1
20|never|ana|vision|CANCELLED by 0|{DAY}10:00:00|None|{DAY}11:00:00|
21|still|ana|vision|RUNNING|{DAY}10:00:00|{DAY}10:00:00|Unknown|gres/gpu=1
"""
ROWS = [line.split("|") for line in JOBS.splitlines()]


def hours(group_by="model"):
    assert list(differences()) == []
    rows = usage_report(Scope(*SCOPE), group_by).rows
    return {row.key: round(row.hours.held, 4) for row in rows}


@pytest.fixture
def load(db, tmp_path):
    def load(text, *options):
        (path := tmp_path / "sacct.txt").write_bytes(text.encode(errors="surrogateescape"))
        return CliRunner().invoke(main, ["import", str(path), *options]).output

    return load


@pytest.fixture
def cluster(db):
    facts = {"notes": {"settings": {"cluster_name": "hpc"}}}
    return Cluster.objects.create(name="lab", engine="slurm", facts=facts)


def poll(cluster):
    def at(hour, second):
        return datetime(2026, 3, 20, hour - 1, 0, second, tzinfo=UTC)  # The site is at +01:00.

    runs = [
        Run("11", "ana", {"h100": 2}, "", "", "", at(9, 7), at(10, 7), at(12, 7), "succeeded"),
        Run("15", "ben", {"t4": 1}, "", "", "", at(9, 9), at(10, 9), at(11, 9), "failed"),
    ]
    RunLedger(cluster).record_ended([runs[0], runs[1]._replace(label="12_3")])


def joined(rows, end=""):
    return "".join("|".join(row) + end + "\n" for row in rows)


def with_column(name, value):
    return joined([[*row, value if n else name] for n, row in enumerate(ROWS)])


def as_with_all_columns():
    """What has a bar in its name or its constraint has it in its command line too."""
    head = "Constraints|End|JobID|JobName|AllocTRES|Start|State|SubmitLine|UID|User|UserCPU|WorkDir"
    return f"{head}\n" + "".join(
        f"a|b|{end}|{job}|c|d|{held}|{start}|{state}|-C a|b -J c|d 'e|f'|7|{user}|00:01|/g|h\n"
        for job, _, user, _, state, _, start, end, held in ROWS[1:]
    )


def with_elapsed():
    lengths = ["Elapsed", *["02:00:00"] * 3, "01:00:00", "00:00:00", "1-00:00:00"]
    return joined([*row[:7], took, row[8]] for row, took in zip(ROWS, lengths, strict=True))


def from_a_spreadsheet():
    text = re.sub(r"2026-03-20T(\d\d:\d\d):\d\d", r"20.03.2026 \1", JOBS.replace("11.extern", "11"))
    csv.writer(saved := io.StringIO(), delimiter=";").writerows(
        line.split("|") for line in text.splitlines()
    )
    return saved.getvalue()


def test_steps_and_unfinished_jobs_are_left_out_and_the_rest_have_models(load):
    output = load(JOBS)

    assert "2 jobs and 5.00 GPU-hours" in output
    assert "Never started, and left out: 1 job.\nStill running, and left out: 1 job." in output
    assert hours() == {"h100": 4, "rtx_2080_ti": 1}
    assert hours("state") == {"succeeded": 4, "cancelled": 1}
    waits = demand_report(Scope(*SCOPE)).total
    assert (waits.jobs, waits.p90_wait_seconds, waits.unmet_gpu_hours) == (2, 1800, 1)


@pytest.mark.parametrize("column", ["Submit", "Reservation"])
def test_the_parts_of_a_resized_job_do_not_overlap(load, column):
    """As Slurm 22.05 lists them."""
    load(
        f"JobID|User|State|{column}|Start|End|AllocTRES\n"
        f"7|ana|RESIZING|{DAY}09:00:01|{DAY}10:00:01|{DAY}11:00:01|gres/gpu=2\n"
        f"7|ana|COMPLETED|{DAY}11:00:01|{DAY}10:00:01|{DAY}14:00:01|gres/gpu=1\n"
    )
    assert hours("state") == {"resized": 2, "succeeded": 3}


FORMS = {
    "-p": joined(ROWS, "|"),
    "reversed": joined(row[::-1] for row in ROWS),
    "only raw ids": JOBS.replace("JobID", "JobIDRaw").replace("12_3", "15"),
    "a bar in a name": JOBS.replace("train", 'a|b|"c'),
    "bars in two texts": with_column("Constraints", "a100|h100").replace("train", "a|b"),
    "a bar, and an empty last cell": JOBS.replace("never", "a|b"),
    "bars in many texts": as_with_all_columns(),
    "Elapsed for End": with_elapsed(),
    "a newline in a name": JOBS.replace("train", "a\nb\udcff"),
    "a newline in the last column": with_column("Comment", "a\nb"),
    "two periods": JOBS + JOBS,
    "a spreadsheet": from_a_spreadsheet(),
    "another zone": JOBS.replace("T1", "T0").replace("T09:30", "T00:00"),
    "Slurm's name for it": with_column("Cluster", "hpc"),
    "our name for it": with_column("Cluster", "LAB"),
    "plain columns": f"job,user,gpus,start,end\n11,ana,2,{DAY}10:00:07,{DAY}12:00:07\n"
    f"12_3,ben,1,{DAY}10:00:09,{DAY}11:00:09\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_a_job_that_is_imported_and_polled_counts_once_in_either_order(load, cluster, form):
    assert "Imported 2 jobs" in load(FORMS[form])
    assert hours("user") == {"ana": 4, "ben": 1}
    assert set(hours("cluster")) == {"lab" if "name for it" in form else "(no cluster)"}

    poll(cluster)
    assert "Charged already" in (output := load(FORMS[form]))
    assert "Imported 0 jobs" in output
    assert "Removed 0 jobs" in load(FORMS[form], "--remove")
    assert hours("source") == {"application": 5}


def test_the_same_jobs_in_another_form_are_known_and_can_be_taken_out(load):
    load(JOBS)
    assert "Imported 0 jobs" in load(FORMS["a spreadsheet"])
    assert "Imported 0 jobs" in load(FORMS["plain columns"])
    assert "Removed 2 jobs" in load(JOBS, "--remove")
    assert hours() == {}


def test_what_an_earlier_release_imported_is_not_charged_again(load, cluster):
    load(FORMS["plain columns"])
    Allocation.objects.update(run_id=None)
    import_module("jobs.migrations.0019_imported_ids").note_ids(apps, None)

    poll(cluster)

    assert hours("source") == {"application": 5}


def test_another_clusters_jobs_of_the_same_ids_count_too(load, cluster):
    Cluster.objects.create(name="other", engine="slurm")
    poll(cluster)
    load(with_column("Cluster", "other"))
    assert hours("cluster") == {"lab": 5, "other": 5}


def test_a_job_of_ours_is_not_imported(load, cluster, owner):
    job = Job.objects.create(owner=owner, cluster=cluster, spec={"command": "true"}, run_as="ana")
    states.begin_attempt(job, 1)
    start = datetime(2026, 3, 20, 9, tzinfo=UTC)
    job.attempts.update(application="11", launched_at=start, ended_at=start + timedelta(hours=2))

    load(JOBS)

    assert hours("user") == {"ben": 1}


def test_accounts_are_mapped_to_teams_before_or_after(load, cluster):
    map_group(cluster, "vision", Team.objects.create(name="Sight"), by="admin")
    load(JOBS)
    map_group(cluster, "nlp", Team.objects.create(name="Words"), by="admin")
    assert hours("team") == {"Sight": 4, "Words": 1}


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("JobID|JobName|Partition|Account|AllocCPUS|State|ExitCode\n", "lacks: User, Start, End,"),
        (JOBS.replace("|", "  "), "no separator. Export Slurm's history with: sacct"),
        (JOBS.replace("gres/gpu:h100=2,gres/gpu=2", "billing=4+"), "Line 2: its resources are cut"),
        (JOBS[:-40], "Line 7: it has fewer cells"),
        (JOBS.replace("gres/gpu", "cpu"), "Without a GPU, and left out: 2 jobs."),
    ],
)
def test_a_file_that_cannot_tell_is_refused_with_the_cause(load, text, problem):
    assert problem in load(text)
    assert hours() == {}


@pytest.mark.parametrize(
    ("capture", "jobs", "without_gpus", "gpu_seconds"),
    [
        ("sonar_sacct.txt", 16, 13, 3007),
        ("sandbox-22.05/sacct.txt", 19, 19, 458),
        ("sandbox-24.11/sacct.txt", 24, 19, 783),
    ],
)
def test_the_captures_add_up(db, capture, jobs, without_gpus, gpu_seconds, time_machine):
    time_machine.move_to(datetime(2027, 1, 2, tzinfo=UTC))
    preview = check(shared_data(f"slurm/{capture}"))

    assert (preview.problems, preview.jobs) == ([], jobs)
    assert preview.left_out["Without a GPU"] == without_gpus
    assert preview.gpu_hours * 3600 == pytest.approx(gpu_seconds)
