"""What takes too long for every run: Slurm's own time limit, and a portal on the login node."""

import shutil
import sys

from tests.prepared import prepared_state
from tests.running_portal import GPUYARD, Portal
from tests.slurm.attempts import Attempt, task
from tests.slurm.portal import engine_on
from tests.support import ROOT


def test_a_partitions_own_limit_gives_a_longer_grace_than_kill_wait(slurm, tmp_path):
    partition = ["scontrol", "update", "PartitionName=low"]
    slow_to_save = "trap 'sleep 12; echo saved; exit 0' TERM; sleep 600 & wait"
    with slurm.configured(KillWait=2):
        slurm.run("root", *partition, "DefaultTime=1")
        engine = engine_on(slurm, tmp_path)
        attempt = Attempt.start(engine, *[task(slow_to_save)] * 2, queue="low", grace_seconds=15)

        assert attempt.end(timeout=120).failure.reason == "time_limit"
    assert [attempt.log(0), attempt.log(1)] == ["saved\n"] * 2


def test_a_portal_that_is_not_root_runs_jobs_from_the_login_node(slurm, tmp_path):
    slurm.admit(tmp_path / "another")
    portal = Portal(tmp_path, command=[*slurm.prefix("gpuyard"), *GPUYARD])
    shutil.copytree(prepared_state(), portal.home)
    slurm.share(ROOT, sys.prefix, sys.base_prefix, tmp_path)
    slurm.run("root", "chown", "-R", "gpuyard:", tmp_path)
    portal.run("cluster", "add", "lab", "--slurm", "local", "--run-as", "sudo", "--default")

    with slurm.forwarded(portal.port), portal:
        api = portal.add_user("ann")
        portal.run("cluster", "user", "lab", "ann", "alice")

        assert api.succeed("id -un", resources={"gpus": 1}) == "alice\n"
