"""The portal acts as people, and as nobody else."""

import pytest

from devices.errors import Denied, Refused, Unreachable
from jobs.engines.slurm import following
from jobs.engines.slurm.gate import pauses
from tests.slurm.attempts import Attempt, launch_of, task
from tests.slurm.portal import engine_on
from tests.support import wait_for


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


def test_a_login_node_that_hangs_keeps_only_one_request_waiting(slurm, tmp_path):
    gate = engine_on(slurm, tmp_path).gate
    gate.call("check")

    with slurm.paused("sshd"), pytest.raises(Unreachable, match=r"within 0\.5 s"):
        gate.call("check", seconds=0.5)

    with pytest.raises(Unreachable, match=r"within 0\.5 s"):
        gate.call("check")
    pauses.end(gate)
    assert gate.call("has", folder="none") is False


def test_a_login_that_is_refused_is_not_tried_again_and_again(slurm, tmp_path):
    gate = engine_on(slurm, tmp_path, "bob", run_as="key").gate
    before = slurm.log("sshd").read_text().count("user bob")

    for _ in range(50):
        with pytest.raises(Denied, match="authorized_keys"):
            gate.call("check")

    assert 0 < slurm.log("sshd").read_text().count("user bob") - before <= 4


def test_an_account_without_a_login_shell_is_named(slurm, tmp_path):
    slurm.add_account("shell-less")
    gate = engine_on(slurm, tmp_path, "shell-less", run_as="key").gate
    slurm.authorize("shell-less", gate.authorized_key)
    slurm.run("root", "sed", "-i", "/^shell-less:/s,[^:]*$,/usr/sbin/nologin,", "/etc/passwd")

    with pytest.raises(Denied, match=r"not available\)\. Give that account a login shell"):
        gate.call("check")


def test_a_job_ends_although_its_account_has_been_closed(slurm, tmp_path, monkeypatch):
    attempt = Attempt.start(engine_on(slurm, tmp_path), task("sleep 1", 1))
    charged = attempt.end().grants
    shut_out = Attempt(engine_on(slurm, tmp_path, gate="/not/in/the/rule"), attempt.handle)

    with pytest.raises(Denied):
        shut_out.end()
    monkeypatch.setattr(following, "DENIED_SECONDS", 0)

    seen = shut_out.end()
    assert (seen.failure.reason, seen.grants) == ("lost", charged)
    assert "may not act as alice" in seen.failure.details


def test_a_home_that_hangs_holds_up_nobody_else_and_leaves_no_gate(slurm, tmp_path, monkeypatch):
    def gates():
        return slurm.run("root", "pgrep", "-u", "carol", "python", check=False).stdout.split()

    alice, carol = (engine_on(slurm, tmp_path, name) for name in ("alice", "carol"))
    attempts = [Attempt.start(alice, task("true"))]
    others = gates()
    attempts.append(Attempt.start(carol, task("true")))
    handles = [attempt.end() and attempt.handle for attempt in attempts]
    (gate,) = set(gates()) - set(others)
    monkeypatch.setattr(following, "PATIENCE_SECONDS", 0.5)

    def seen():
        return {h.account: s.phase for h, s in following.observe(alice.gate, handles)}

    slurm.run("root", "kill", "-STOP", gate)
    wait_for(lambda: seen() == {"alice": "ended"})
    slurm.run("root", "sh", "-c", "kill -CONT $0 $(ps -oppid= $0)", gate)  # sudo stops with it.
    wait_for(lambda: seen() == {"alice": "ended", "carol": "ended"})

    slurm.run("carol", "sh", "-c", "mkdir -p .gpuyard/cache/k; mkfifo .gpuyard/cache/k/facts.json")
    with pytest.raises(Unreachable, match="did not answer"):
        carol.gate.call("lacking", seconds=0.2, keys=["k"])
    slurm.run("carol", "rm", "-r", ".gpuyard/cache/k")
    wait_for(lambda: gate not in gates())
