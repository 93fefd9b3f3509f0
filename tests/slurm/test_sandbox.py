"""The sandbox is what the other tests take it for. check_sandbox.py has the slower checks."""

import pwd
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.running_portal import is_alive
from tests.slurm.sandbox import gpu_uuid
from tests.slurm.sandbox.machine import Machine
from tests.slurm.sandbox.starting import missing_programs
from tests.support import ROOT, wait_for

BOOT = """
import sys
from tests.slurm.sandbox.configuration import write_files
from tests.slurm.sandbox.machine import Machine, own_cgroups

machine = Machine(sys.argv[1])
write_files(machine.folder, confined=True)
with machine.booted(own_cgroups()):
    print(machine.pid, flush=True)
    input()
"""
# As `scontrol suspend` leaves a job. Such a process outlives even KILL.
FREEZE = """
mkdir /sys/fs/cgroup/freezer/job; cd /sys/fs/cgroup/freezer/job
sleep 600 >/dev/null 2>&1 &
echo $! > cgroup.procs; echo FROZEN > freezer.state
"""


@pytest.fixture
def confined(slurm):
    if not slurm.confined:
        pytest.skip("this machine has no cgroup v1")


def test_a_job_sees_only_its_own_cards(slurm, confined):
    slurm.set_utilization("n2", minor=0, percent=87)
    try:
        job = ("srun", "--nodelist=n2", "--gpus=a100:2", "nvidia-smi", "-q", "-x")
        report = slurm.run("alice", *job).stdout
    finally:
        slurm.set_utilization("n2", minor=0, percent=0)
    assert re.findall("<uuid>(.*)<", report) == [gpu_uuid("n2", 1), gpu_uuid("n2", 0)]
    assert re.findall(r"<gpu_util>(\d+)", report) == ["0", "87"]
    assert report.count("Simulated A100") == 2


def test_the_portal_may_run_only_the_gate_and_only_as_a_person(slurm, tmp_path):
    slurm.admit(tmp_path)

    def may(account, *command):
        sudo = ("sudo", "-n", "-u", account, *command)
        return slurm.run("gpuyard", *sudo, input="4\npass", check=False).returncode == 0

    assert may("alice", slurm.gate)
    assert not may("root", slurm.gate) and not may("slurm", slurm.gate)
    assert not may("alice", slurm.gate, "more") and not may("alice", "true")
    assert slurm.run("gpuyard", "ls", slurm.home("alice"), check=False).returncode


def test_the_machine_sees_only_a_port_on_loopback(slurm):
    ours = {process.pid for process in slurm.processes()}
    listening = [c for c in psutil.net_connections() if c.pid in ours and c.status == "LISTEN"]
    assert [tuple(c.laddr) for c in listening] == [("127.0.0.1", slurm.port)]
    uid = int(slurm.run("alice", "id", "-u").stdout)
    assert uid not in [user.pw_uid for user in pwd.getpwall()]
    assert str(slurm.folder) not in Path("/proc/mounts").read_text()


def test_a_shared_folder_opens_and_its_neighbours_stay_closed(slurm, tmp_path):
    for name in ("data", "keys"):
        (tmp_path / name).mkdir(mode=0o755)
        (tmp_path / name / "file").write_text(name)
    slurm.share(tmp_path / "data")
    assert slurm.run("bob", "cat", tmp_path / "data/file").stdout == "data"
    assert slurm.run("bob", "cat", tmp_path / "keys/file", check=False).returncode


def test_nothing_outlives_a_killed_starter(confined, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", BOOT, tmp_path], cwd=ROOT, **pipes) as starter:
        machine = Machine(tmp_path)
        machine.pid = int(starter.stdout.readline())
        machine.run("root", "sh", "-ec", FREEZE)
        processes = machine.processes()
        cgroups = [Path(w) for w in processes[0].cmdline() if w.startswith("/sys/fs/cgroup")]
        assert len(processes) == 2 and len(cgroups) == 3 and all(map(Path.exists, cgroups))
        starter.kill()
    wait_for(lambda: not any(map(is_alive, processes)) and not any(map(Path.exists, cgroups)))


def test_a_missing_program_is_named_with_its_package():
    assert missing_programs({"sh": "dash"}) is None
    said = missing_programs({"sh": "dash", "absentd": "absent-server"})
    assert "needs absentd." in said and said.endswith("--no-install-recommends absent-server`")
