"""A real Slurm's past work in the ledger, held against its own `sreport`."""

import secrets
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from django.conf import settings
from django.utils import timezone

from devices.errors import Unreachable
from devices.models import Cluster
from jobs.clusters.backends import backend_for, last_poll
from jobs.clusters.polling import poll_cluster
from jobs.clusters.saving import store_settings
from jobs.engines.slurm.usage import SlurmHistory
from jobs.models import Allocation, HistoryCursor
from jobs.usage.ledger import periodic
from jobs.usage.ledger.metering import catch_up, meter
from jobs.usage.ledger.rollups import differences
from jobs.usage.reports.capacity import capacity_report
from jobs.usage.reports.scope import Scope
from tests.support import wait_for

MARK = secrets.token_hex(3)  # A sandbox may be kept between runs, with its history.
HANA, OLD, RUNAWAY, LATE = (f"{name}{MARK}" for name in ("hana", "old", "runaway", "late"))
# It holds its GPUs until its owner's home has a file of its name.
SCRIPT = "#!/bin/sh\nuntil [ -e $SLURM_JOB_NAME ]; do sleep 0.2; done"


def sbatch(slurm, user, name, *options):
    slurm.run(user, "rm", "-f", name)
    command = ("sbatch", "--parsable", "-o/dev/null", f"-J{name}", *options)
    return slurm.run(user, *command, input=SCRIPT).stdout.strip()


def running(slurm, user):
    return len(slurm.run(user, "squeue", "--me", "-htR", "-o%A").stdout.split())


def records(slurm, user, *options):
    """Each run's submission, start and end, once it has all three."""
    sacct = ("sacct", "-XDnP", "-Snow-1hours", "-oSubmit,Start,End", *options)
    rows = slurm.run(user, "env", "SLURM_TIME_FORMAT=%s", *sacct).stdout.split()
    return [list(map(int, row.split("|"))) for row in rows if row.replace("|", "").isdecimal()]


def by_sreport(slurm, user):
    """GPU-seconds. Slurm sums an hour once it is over, unless it is told to."""
    now, root = datetime.now(UTC), ("root", "env", "TZ=UTC")
    hours = [f"{now + timedelta(hours=n):%Y-%m-%dT%H:00}" for n in (-1, 0, 1)]
    slurm.run(*root, "sacctmgr", "-i", "rollup", hours[0], hours[-1])
    report = ("sreport", "-nP", "-tseconds", "-Tgres/gpu", "cluster", "AccountUtilizationByUser")
    # It rounds the present to an hour and stops there, unless that leaves it none.
    spans = ((f"start={a}", f"end={b}", f"user={user}", "format=used") for a, b in pairwise(hours))
    return sum(int(slurm.run(*root, *report, *span).stdout or 0) for span in spans)


def change_record(slurm, job, change):
    update = f"UPDATE lab_job_table SET {change} WHERE id_job = {job}"
    slurm.run("root", "mariadb", "slurm_acct_db", "-e", update)


def test_the_hours_of_every_kind_of_job_equal_sreports(slurm, portal, tmp_path):
    slurm.cancel_all()
    slurm.add_account(HANA)
    hana = portal.add_user(HANA, "--team", "archive")
    holding = f"echo holding; until [ -e {slurm.home(HANA)}/go ]; do sleep 0.2; done"
    hana.wait_for_log(ours := hana.submit(holding, resources={"gpus": 1}), "holding")
    name = f"gpuyard-{ours}-0000abcd.1"  # Another portal's.
    requeued = sbatch(slurm, HANA, "go", "--gpus=1", "--requeue")
    suspended = sbatch(slurm, HANA, "go", "--gpus=1")
    resized = sbatch(slurm, HANA, "go", "-N2", "--gpus-per-node=1")
    sbatch(slurm, HANA, "go", "--array=0-1", "--gpus=1")
    sbatch(slurm, HANA, "go", "--gres=shard:1")
    sbatch(slurm, HANA, "go", "--gpus=a100:1", ":", "-Jgo", "--gpus=t4:1")
    sbatch(slurm, HANA, name, "--gpus=1")
    wait_for(lambda: running(slurm, HANA) == 10)
    portal.run("cluster", "history", "slurm")
    assert hana.get("usage/", group_by="state").json()["rows"][0]["key"] == "running"

    slurm.run("root", "scontrol", "suspend", suspended)
    slurm.run("root", "scontrol", "requeue", requeued)
    slurm.run(HANA, "scontrol", "update", f"job={resized}", "NumNodes=1")
    again = ("scontrol", "update", f"job={requeued}", "StartTime=now")
    wait_for(lambda: "PD" in slurm.run(HANA, "squeue", "-hj", requeued, "-o%t").stdout)
    slurm.run("root", *again)
    slurm.run("root", "scontrol", "resume", suspended)
    wait_for(lambda: running(slurm, HANA) == 10, 60)
    portal.run("cluster", "history", "slurm")
    slurm.run(HANA, "touch", "go", name)
    hana.wait(ours, "succeeded")
    wait_for(lambda: len(records(slurm, HANA)) == 12)
    assert "History: Read from" in portal.run("cluster", "history", "slurm").stdout

    def seconds(group_by):
        rows = hana.get("usage/", group_by=group_by, user=HANA).json()["rows"]
        return {row["key"]: round(row["gpu_hours"] * 3600, 3) for row in rows}

    charged = seconds("source")
    assert charged.keys() == {"job", "application"}
    # Slurm 22.05 counts what is left of a resized job from the job's first start, and so twice.
    twice = sum(max(0, submit - start) for submit, start, _ in records(slurm, HANA))
    assert sum(charged.values()) == by_sreport(slurm, HANA) - twice
    assert seconds("state").keys() == {"succeeded", "preempted", "resized"}
    assert hana.get("usage/", user=HANA).json()["total"]["estimated_gpu_hours"] == 0
    assert len(hana.get("usage/waits/", user=HANA).json()["results"]) == 11

    columns = "JobID,User,State,Start,End,AllocTRES"
    sacct = slurm.run(HANA, "env", "TZ=Asia/Tokyo", "sacct", "-DP", "-Snow-1hours", "-o", columns)
    (file := tmp_path / "sacct.txt").write_text(sacct.stdout)
    assert "Imported 0 jobs" in portal.run("import", file).stdout


@pytest.fixture
def lab(slurm, db):
    slurm.cancel_all()
    slurm.admit(settings.HOME)
    config = {"login": slurm.address, "history_since": str(timezone.localdate() - timedelta(1))}
    poll_cluster(cluster := Cluster.objects.create(name="lab", engine="slurm", config=config))
    cluster.refresh_from_db()
    yield cluster
    slurm.cancel_all()


def lines(name):
    assert list(differences()) == []
    return list(Allocation.objects.filter(job_name=name).values_list("outcome", "estimated"))


def test_the_past_is_read_in_windows_that_slurmdbd_allows_and_late_records_too(
    slurm, lab, client, admin, monkeypatch
):
    old, runaway = (sbatch(slurm, "gpuyard", name, "--gpus=1") for name in (OLD, RUNAWAY))
    wait_for(lambda: running(slurm, "gpuyard") == 2)
    slurm.run("gpuyard", "touch", OLD)
    wait_for(lambda: running(slurm, "gpuyard") == 1)
    meter(lab, 0)
    slurm.run("gpuyard", "touch", RUNAWAY)
    wait_for(lambda: len(records(slurm, "gpuyard", f"--name={OLD},{RUNAWAY}")) == 2)
    Allocation.objects.filter(job_name=OLD).update(run_id=None, job_name="")
    began = ", ".join(
        f"time_{at} = time_{at} - 3 * 86400" for at in ("submit", "eligible", "start")
    )
    change_record(slurm, old, f"{began}, time_end = time_start + 3600")
    change_record(slurm, runaway, "time_end = 0, state = 1")
    client.force_login(admin)
    assert "is still being read" in client.get("/usage/").text

    with slurm.configured("slurmdbd", MaxQueryTimeRange="20:00:00", PrivateData="jobs"):
        assert list(catch_up(lab))[-1].percent == 100
        assert (lines(OLD), lines(RUNAWAY)) == ([], [("unknown", True)])
        store_settings(lab, {"history_since": str(timezone.localdate() - timedelta(5))})
        list(catch_up(lab))
    assert lines(OLD) == [("succeeded", False)]
    assert HistoryCursor.objects.get().widest <= timedelta(hours=20)
    assert "The usage of lab is partial" in client.get("/usage/").text

    periodic.observe()
    whole = capacity_report(Scope(timezone.localdate() - timedelta(5), timezone.localdate())).total
    parts = whole.allocated.held + whole.free + whole.unavailable + whole.unobserved
    assert whole.capacity == pytest.approx(parts) and whole.allocated.held >= 1

    windows, read = [], SlurmHistory.ended_between
    monkeypatch.setattr(SlurmHistory, "ended_between", lambda *a: windows.append(a) or read(*a))
    meter(lab)
    assert windows == []

    with slurm.stopped("slurmdbd"):
        slurm.run("bob", "srun", f"-J{LATE}", "--gpus=1", "true")
        history = backend_for(lab).history(last_poll(lab))
        wait_for(lambda: history.keeping() == (None, None))
        with pytest.raises(Unreachable, match="Problem talking to the database"):
            list(catch_up(lab))
        assert "tried again every minute" in client.get(f"/settings/clusters/{lab.pk}/").text
    wait_for(lambda: list(catch_up(lab)) and lines(LATE))
    assert "partial" not in client.get("/usage/").text

    change_record(slurm, runaway, "time_end = time_start, state = 3")  # As `sacctmgr` mends it.
    list(catch_up(lab))
    assert lines(RUNAWAY) == [("succeeded", False)]
