"""The portal acts as people, and as nobody else."""

import pytest

from devices.errors import Denied, Refused, Unreachable
from tests.slurm.attempts import Attempt, launch_of, task
from tests.slurm.portal import engine_on


def test_by_sudo_a_job_is_its_owners_and_closed_to_others(slurm, tmp_path):
    engine = engine_on(slurm, tmp_path, "bob", jobs_folder="/tmp/{account}-jobs")
    attempt = Attempt.start(engine, task("id -un; echo $HOME; pwd"))

    assert attempt.end().failure is None
    work = f"/tmp/bob-jobs/jobs/{attempt.handle.folder}/work/0"
    assert attempt.log().split() == ["bob", str(slurm.home("bob")), work]
    assert "Permission denied" in slurm.run("gpuyard", "ls", work, check=False).stderr


def test_a_folder_that_someone_else_made_is_not_used(slurm, tmp_path):
    slurm.run("bob", "mkdir", "-pm777", "/tmp/squatted-alice")
    engine = engine_on(slurm, tmp_path, jobs_folder="/tmp/squatted-{account}")

    with pytest.raises(Refused, match="belongs to another account"):
        engine.prepare(launch_of(task("true")))


@pytest.mark.parametrize("account", ["root", "mysql", "nobody-at-all"])
def test_the_sudo_rule_keeps_the_portal_out_of_other_accounts(slurm, tmp_path, account):
    with pytest.raises(Denied, match=f"may not act as {account}"):
        engine_on(slurm, tmp_path, account).prepare(launch_of(task("true")))


def test_a_system_account_is_refused_even_where_the_rule_allows_it(slurm, tmp_path):
    slurm.run("root", "sed", "-i", "/^gpuyard-users:/s/$/,mysql/", "/etc/group")
    try:
        with pytest.raises(Denied, match="mysql is a system account"):
            engine_on(slurm, tmp_path, "mysql").prepare(launch_of(task("true")))
    finally:
        slurm.run("root", "sed", "-i", "s/,mysql//", "/etc/group")


def test_by_key_a_person_is_told_the_line_that_lets_the_portal_in(slurm, tmp_path):
    engine = engine_on(slurm, tmp_path, "carol", run_as="key")
    with pytest.raises(Denied, match="authorized_keys") as denial:
        engine.prepare(launch_of(task("true")))

    slurm.authorize("carol", str(denial.value).splitlines()[-1])
    slurm.run("carol", "sh", "-c", "echo 'echo Welcome; echo noise >&2' > .bashrc")
    attempt = Attempt.start(engine, task("id -un"))

    assert (attempt.end().failure, attempt.log()) == (None, "carol\n")


def test_a_login_node_that_hangs_keeps_only_one_request_waiting(slurm, tmp_path, monkeypatch):
    gate = engine_on(slurm, tmp_path).gate
    gate.call("check")

    with slurm.paused("sshd"), pytest.raises(Unreachable, match=r"within 0\.5 s"):
        gate.call("check", seconds=0.5)

    with pytest.raises(Unreachable, match=r"within 0\.5 s"):
        gate.call("check")
    monkeypatch.setattr("jobs.engines.slurm.gate.HUNG_SECONDS", 0)
    assert gate.call("has", folder="none") is False
