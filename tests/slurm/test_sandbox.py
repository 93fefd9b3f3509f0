"""The sandbox is what the other tests take it for."""

import socket

import pytest

from tests.slurm.sandbox import NO_ACCOUNTING


def greeting(port, seconds=30):
    with socket.create_connection(("127.0.0.1", port), timeout=seconds) as connection:
        return connection.recv(7)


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
    slurm.run("alice", "srun", "-N3", "--gpus-per-node=1", "true")
    slurm.run("alice", "sacct")
