"""A real Slurm's past work in the ledger, held against its own `sreport`."""

from datetime import UTC, datetime, timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from devices.errors import Unreachable
from devices.models import Cluster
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

# It holds its GPUs until its owner's home has a file of its name.
SCRIPT = "#!/bin/sh\nuntil [ -e $SLURM_JOB_NAME ]; do sleep 0.2; done"


def sbatch(slurm, user, name, *options):
    slurm.run(user, "rm", "-f", name)
    command = ("sbatch", "--parsable", "-o/dev/null", f"-J{name}", *options)
    return slurm.run(user, *command, input=SCRIPT).stdout.strip()


def running(slurm, user):
    return len(slurm.run(user, "squeue", "--me", "-htR", "-o%A").stdout.split())


def has_all_recorded(slurm, user):
    ends = slurm.run(user, "sacct", "-XDnP", "-Snow-1hours", "-oEnd").stdout
    return not slurm.run(user, "squeue", "--me", "-h").stdout and "Unknown" not in ends


def by_sreport(slurm, user):
    """GPU-seconds. Slurm sums an hour once it is over, unless it is told to."""
    start, end = (f"{datetime.now(UTC) + timedelta(hours=n):%Y-%m-%dT%H:00}" for n in (-1, 1))
    slurm.run("root", "env", "TZ=UTC", "sacctmgr", "-i", "rollup", start, end)
    report = ("sreport", "-nP", "-tseconds", "-Tgres/gpu", "cluster", "AccountUtilizationByUser")
    span = (f"start={start}", f"end={end}", f"user={user}", "format=used")
    return int(slurm.run("root", "env", "TZ=UTC", *report, *span).stdout)


def change_record(slurm, job, change):
    update = f"UPDATE lab_job_table SET {change} WHERE id_job = {job}"
    slurm.run("root", "mariadb", "slurm_acct_db", "-e", update)


def test_the_hours_of_every_kind_of_job_equal_sreports(slurm, portal, tmp_path):
    slurm.cancel_all()
    slurm.add_account("hana")
    hana = portal.add_user("hana", "--team", "archive")
    ours = hana.hold(resources={"gpus": 1})
    name = slurm.run("hana", "squeue", "--me", "-ho%j").stdout.strip()
    requeued = sbatch(slurm, "hana", "go", "--gpus=1", "--requeue")
    suspended = sbatch(slurm, "hana", "go", "--gpus=1")
    resized = sbatch(slurm, "hana", "go", "-N2", "--gpus-per-node=1")
    sbatch(slurm, "hana", "go", "--array=0-1", "--gpus=1")
    sbatch(slurm, "hana", "go", "--gres=shard:1")
    sbatch(slurm, "hana", "go", "--gpus=a100:1", ":", "-Jgo", "--gpus=t4:1")
    sbatch(slurm, "hana", name, "--gpus=1")
    wait_for(lambda: running(slurm, "hana") == 10)
    portal.run("cluster", "history", "slurm")
    assert hana.get("usage/", group_by="state")["rows"][0]["key"] == "running"

    slurm.run("root", "scontrol", "suspend", suspended)
    slurm.run("root", "scontrol", "requeue", requeued)
    slurm.run("hana", "scontrol", "update", f"job={resized}", "NumNodes=1")
    again = ("scontrol", "update", f"job={requeued}", "StartTime=now")
    wait_for(lambda: "PD" in slurm.run("hana", "squeue", "-hj", requeued, "-o%t").stdout)
    slurm.run("root", *again)
    slurm.run("root", "scontrol", "resume", suspended)
    wait_for(lambda: running(slurm, "hana") == 10, 60)
    portal.run("cluster", "history", "slurm")
    slurm.run("hana", "touch", "go", name)
    portal.release(ours)
    hana.wait(ours, "succeeded")
    wait_for(lambda: has_all_recorded(slurm, "hana"))
    assert "History: Read from" in portal.run("cluster", "history", "slurm").stdout

    def seconds(group_by):
        rows = hana.get("usage/", group_by=group_by, user="hana")["rows"]
        return {row["key"]: round(row["gpu_hours"] * 3600, 3) for row in rows}

    charged = seconds("source")
    assert charged.keys() == {"job", "application"}
    assert sum(charged.values()) == by_sreport(slurm, "hana")
    assert seconds("state").keys() == {"succeeded", "preempted", "resized"}
    assert hana.get("usage/", user="hana")["total"]["estimated_gpu_hours"] == 0
    assert len(hana.get("usage/waits/", user="hana")["results"]) == 10

    columns = "JobID,User,Start,End,AllocTRES"
    sacct = slurm.run("hana", "env", "TZ=Asia/Tokyo", "sacct", "-DP", "-Snow-1hours", "-o", columns)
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
    old, runaway = (sbatch(slurm, "gpuyard", name, "--gpus=1") for name in ("old", "runaway"))
    wait_for(lambda: running(slurm, "gpuyard") == 2)
    slurm.run("gpuyard", "touch", "old")
    wait_for(lambda: running(slurm, "gpuyard") == 1)
    meter(lab, 0)
    slurm.run("gpuyard", "touch", "runaway")
    wait_for(lambda: has_all_recorded(slurm, "gpuyard"))
    Allocation.objects.filter(job_name="old").update(run_id=None, job_name="")
    began = ", ".join(f"time_{at} = time_{at} - 3 * 86400" for at in ("submit", "eligible", "start"))
    change_record(slurm, old, f"{began}, time_end = time_start + 3600")
    change_record(slurm, runaway, "time_end = 0, state = 1")
    client.force_login(admin)
    assert "is still being read" in client.get("/usage/").text

    with slurm.configured("slurmdbd", MaxQueryTimeRange="20:00:00", PrivateData="jobs"):
        assert list(catch_up(lab))[-1].percent == 100
        assert (lines("old"), lines("runaway")) == ([], [("unknown", True)])
        store_settings(lab, {"history_since": str(timezone.localdate() - timedelta(5))})
        list(catch_up(lab))
    assert lines("old") == [("succeeded", False)]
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
        slurm.run("bob", "srun", "-Jlate", "--gpus=1", "true")
        with pytest.raises(Unreachable, match="sacctmgr failed"):
            list(catch_up(lab))
        assert "tried again every minute" in client.get(f"/settings/clusters/{lab.pk}/").text
    wait_for(lambda: list(catch_up(lab)) and lines("late"))
    assert "partial" not in client.get("/usage/").text
    change_record(slurm, runaway, "time_end = time_start, state = 3")
