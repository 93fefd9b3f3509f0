"""What the sandbox offers, where trying it takes too long for every run."""

import socket
import sys

import pytest

from tests.running_portal import GPUYARD, Portal
from tests.slurm.sandbox import NO_ACCOUNTING, Sandbox
from tests.support import ROOT, wait_for

SCRIPTS_RUN = [sys.executable, "-P", "-m", "tests.slurm.sandbox", "--slurm"]
ON_GPUS = {"cluster": "slurm", "workers": 2, "resources": {"gpus": 1}}


def greeting(port, seconds=30):
    with socket.create_connection(("127.0.0.1", port), timeout=seconds) as connection:
        return connection.recv(7)


def submit(slurm, account, command, *options):
    return slurm.run(account, "sbatch", "--parsable", *options, "--wrap", command).stdout.strip()


def await_state(slurm, job, state):
    sacct = ("sacct", "-XDnP", "-o", "State", "-j", job)
    wait_for(lambda: state in slurm.run("root", *sacct).stdout, 90, state)


def test_each_daemon_can_be_disturbed(slurm):
    with slurm.paused("sshd"), pytest.raises(TimeoutError):
        greeting(slurm.port, 0.2)
    with slurm.stopped("sshd"), pytest.raises(ConnectionRefusedError):
        greeting(slurm.port)
    assert greeting(slurm.port) == b"SSH-2.0"
    with slurm.stopped("slurmdbd"):
        assert slurm.run("alice", "sacct", check=False).returncode
    with slurm.stopped("n2", jobs=True):
        assert not slurm.processes("n2")
    with slurm.configured(PrivateData="jobs", **NO_ACCOUNTING):
        assert "disabled" in slurm.run("alice", "sacct", check=False).stderr
        slurm.run("alice", "srun", "-N3", "--gpus-per-node=1", "true")
    await_state(slurm, submit(slurm, "alice", "true", "--gres=shard:1"), "COMPLETED")


def test_jobs_are_preempted_and_held_to_their_memory(slurm):
    low = submit(slurm, "bob", "sleep 600", "--partition=low", "--gpus=t4:4", "--no-requeue")
    await_state(slurm, low, "RUNNING")
    greedy = submit(slurm, "carol", "python -c 'b\"x\" * 2**28'", "--gpus=t4:1", "--mem=64M")
    await_state(slurm, low, "PREEMPTED")
    await_state(slurm, greedy, "OUT_OF_MEMORY" if slurm.confined else "COMPLETED")


def test_scripts_run_works_without_root(slurm, tmp_path):
    """Inside the other sandbox, which has an ordinary account to run it as."""
    slurm.share(ROOT, sys.base_prefix)
    carol, state = slurm.prefix("carol"), str(slurm.home("carol") / "state")
    portal = Portal(
        tmp_path, command=[*carol, *GPUYARD], up=[*carol, *SCRIPTS_RUN], GPUYARD_HOME=state
    )
    with slurm.forwarded(portal.port), portal:
        assert "Without root" in portal.output
        alice = portal.add_user("alice", "--team", "vision")
        assert "carol\n" in alice.succeed("id -un", **ON_GPUS)


def test_homes_and_accounting_outlast_a_restart(slurm, tmp_path):
    with Sandbox(tmp_path) as first:
        first.add_account("Dave.K")
        await_state(first, job := submit(first, "Dave.K", "id -un"), "COMPLETED")
    with Sandbox(tmp_path) as second:
        assert second.address == first.address != slurm.address
        await_state(second, job, "COMPLETED")
        assert second.run("Dave.K", "cat", f"slurm-{job}.out").stdout == "Dave.K\n"
        assert int(submit(second, "Dave.K", "true")) > int(job)


def test_without_cgroups_jobs_still_run(slurm, tmp_path, monkeypatch):
    monkeypatch.setattr("tests.slurm.sandbox.cluster.own_cgroups", list)
    with Sandbox(tmp_path) as unconfined:
        job = ("srun", "-N2", "--gpus-per-node=1", "printenv", "CUDA_VISIBLE_DEVICES")
        assert not unconfined.confined and unconfined.run("alice", *job).stdout == "0\n0\n"


def test_everyone_can_run_jobs_under_scripts_run(slurm, tmp_path):
    logs = {}
    with Portal(tmp_path, up=SCRIPTS_RUN) as portal:
        for name, account in ("admin", "admin"), ("root", "user-2"), ("josé", "user-3"):
            person = portal.add_user(name, "--team", "vision")
            job = person.submit("id -un; nvidia-smi -L", **ON_GPUS)
            assert person.wait(job, timeout=180)["state"] == "succeeded"
            logs[job] = person.log(job)
            assert f"{account}\nGPU 0: Simulated" in logs[job]
        portal.stop()
        portal.start()
        assert {job: person.log(job) for job in logs} == logs
