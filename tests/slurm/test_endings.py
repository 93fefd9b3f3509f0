"""An attempt runs once, and ends with the true reason."""

from dataclasses import replace

import pytest

from devices.errors import Postponed, Refused, Unreachable
from jobs.engines.slurm import asking
from jobs.engines.slurm.sbatch import job_name
from tests.slurm.attempts import SAVES_ON_TERM, Attempt, launch_of, task
from tests.slurm.portal import engine_on
from tests.support import wait_for


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture
def engine(slurm, home):
    yield engine_on(slurm, home, opportunistic_partition="low")
    slurm.cancel_all()


def jobs_named(slurm, launch):
    name = f"--name={job_name(launch.folder)}"
    return slurm.run("root", "squeue", "-h", "-tall", name, "-o%i").stdout.split()


def test_a_silent_controller_fails_nothing_and_sbatch_that_times_out_runs_once(slurm, engine):
    running = Attempt.start(engine, task("echo ready; until [ -e ~/go ]; do sleep 0.1; done"))
    running.ready()
    engine.prepare(launch := launch_of(task("echo ran >> ~/runs")))

    with slurm.paused("slurmctld"), pytest.raises(Unreachable, match="timed out"):
        engine.start(launch)

    (first,) = wait_for(lambda: jobs_named(slurm, launch))
    again = Attempt(engine, engine.start(launch))
    assert (again.id, again.end().failure, jobs_named(slurm, launch)) == (first, None, [first])
    slurm.run("alice", "touch", "go")
    assert running.end().failure is None
    assert slurm.run("alice", "sh", "-c", "cat runs; rm runs go").stdout == "ran\n"


def test_a_twin_runs_nothing_and_one_that_waits_is_cancelled(slurm, engine):
    attempt = Attempt.start(engine, task("echo ready; sleep 600")).ready()
    script = slurm.run("alice", "scontrol", "write", "batch_script", attempt.id, "-").stdout
    folder = slurm.home("alice") / ".gpuyard/jobs" / attempt.handle.folder
    twin = ["sbatch", "--parsable", f"-J{job_name(attempt.handle.folder)}", f"-D{folder}"]

    slurm.run("alice", *twin, "--wait", input=script)
    held = slurm.run("alice", *twin, "--hold", input=script).stdout.strip()

    def is_cancelled():
        assert engine.observe(attempt.handle).phase == "running"
        return (
            slurm.run("root", "squeue", "-h", "-tall", "-j", held, "-o%T").stdout == "CANCELLED\n"
        )

    wait_for(is_cancelled)
    assert attempt.log() == "ready\n"


def test_what_slurm_refuses_is_told_and_never_runs(engine):
    engine.prepare(launch := launch_of(task("true"), queue="standby-connection"))

    for _ in range(2):
        with pytest.raises(Refused, match="Slurm refused it: invalid partition specified"):
            engine.start(launch)
    assert engine.find(launch.folder, 1) is None


def test_a_limit_on_submitted_jobs_makes_them_wait_and_one_ask(slurm, engine, monkeypatch):
    def allow(jobs):
        slurm.run("root", "sacctmgr", "-i", "modify", "user", "alice", "set", f"MaxSubmit={jobs}")

    engine.prepare(launch := launch_of(task("true")))
    engine.prepare(other := launch_of(task("true")))
    monkeypatch.setattr("jobs.engines.slurm.engine._postponed", {})
    allow(0)
    try:
        with slurm.configured(AccountingStorageEnforce="limits"):
            for each in (launch, other):
                with pytest.raises(Postponed, match="no more of your jobs"):
                    engine.start(each)
        assert engine.folder(other.folder).document("tried.json") is None
    finally:
        allow(-1)


def test_each_way_to_be_ended_by_slurm_is_named(slurm, engine, monkeypatch):
    cancelled = Attempt.start(engine, task(SAVES_ON_TERM))
    preempted = Attempt.start(engine, task(SAVES_ON_TERM, 4, gpu_model="t4"), opportunistic=True)
    eats = "python -c 'bytearray(b\"x\") * (400 << 20)' || echo carried on; sleep 600"
    hungry = Attempt.start(engine, task(eats, over_memory="Too much."))

    slurm.run("alice", "scancel", cancelled.ready().id)
    preempted.ready()
    slurm.run("bob", "sbatch", "--gpus=t4:4", "--wrap=true")

    assert cancelled.end().failure.reason == "cancelled"
    assert preempted.end().failure.reason == "preempted"
    assert [cancelled.log(), preempted.log()] == ["ready\nsaved\n"] * 2
    failure = hungry.end().failure
    assert (failure.reason, failure.message) == ("out_of_memory", "Too much.")

    # As for a portal that was down for longer than MinJobAge, and then without slurmdbd too.
    monkeypatch.setattr(asking, "QUIET_SECONDS", 0)
    for forgotten in ("asking._listed", "following.accounted"):
        monkeypatch.setattr(f"jobs.engines.slurm.{forgotten}", lambda *_: {})
        reasons = [each.end().failure.reason for each in (cancelled, preempted, hungry)]
        assert reasons == ["cancelled", "preempted", "out_of_memory"]


def test_a_node_that_fails_is_named_although_a_peer_fails_first(slurm, engine):
    worker = task("echo ready; until [ -e ~/peer-gone ]; do sleep 0.1; done; exit 1", 4)
    attempt = Attempt.start(engine, worker, worker).ready()
    node = engine.observe(attempt.handle).grants[1].node

    with slurm.stopped(node, jobs=True):
        slurm.run("alice", "touch", "peer-gone")
        slurm.run("root", "scontrol", "update", f"node={node}", "state=down", "reason=test")
        seen = attempt.end()
    slurm.run("root", "scontrol", "update", f"node={node}", "state=resume", check=False)

    assert (seen.failure.reason, seen.failure.message) == ("lost", "One of its nodes failed.")


def test_a_runner_that_is_killed_stops_its_peer(slurm, engine):
    attempt = Attempt.start(engine, task(SAVES_ON_TERM), task("echo ready $PPID; sleep 600"))
    supervisor = attempt.ready().log(1).split()[1]

    runner = slurm.run("alice", "ps", "-oppid=", "-p", supervisor).stdout.strip()
    slurm.run("alice", "kill", "-KILL", runner)

    assert (attempt.end().failure.reason, attempt.end().failure.task) == ("lost", 1)
    assert attempt.log() == "ready\nsaved\n"


def test_a_dropped_connection_fails_nothing(slurm, engine):
    attempt = Attempt.start(engine, task(SAVES_ON_TERM)).ready()

    with slurm.stopped("sshd"), pytest.raises(Unreachable):
        engine.observe(attempt.handle)

    assert engine.observe(attempt.handle).phase == "running"
    engine.stop(attempt.handle, 30)
    assert (attempt.end().failure, attempt.log()) == (None, "ready\nsaved\n")


def test_a_job_that_the_controller_has_forgotten_is_read_from_accounting(
    slurm, engine, monkeypatch
):
    attempt = Attempt.start(engine, task(SAVES_ON_TERM, 2), task(SAVES_ON_TERM, 1, gpu_model="t4"))
    slurm.run("alice", "scancel", attempt.ready().id)
    listed = attempt.end()
    assert len({grant.node for grant in listed.grants}) == 2

    # Slurm takes MinJobAge and up to a minute more to forget one.
    monkeypatch.setattr(asking, "_listed", lambda *_: {})

    wait_for(lambda: attempt.end() == listed)
    assert listed.failure.reason == "cancelled"


def test_a_job_that_is_renamed_is_still_followed_and_can_be_cancelled(slurm, engine):
    renames = "scontrol update job $SLURM_JOB_ID name=mine; echo ready; sleep 600"
    attempt = Attempt.start(engine, task(renames)).ready()

    assert engine.observe(attempt.handle).phase == "running"
    engine.stop(replace(attempt.handle, folder="its-id/has-come-round"), None)
    assert slurm.run("root", "squeue", "-h", "-j", attempt.id, "-o%T").stdout == "RUNNING\n"
    engine.stop(attempt.handle, None)
    assert attempt.end().failure is None


def test_a_job_whose_folder_is_spoilt_is_still_followed_and_stopped(slurm, engine):
    attempt = Attempt.start(engine, task("echo ready; sleep 600")).ready()
    folder = f"{slurm.home('alice')}/.gpuyard/jobs/{attempt.handle.folder}"
    spoil = "mkdir tasks/0/result.json; mkfifo tasks/0/cards.json; chmod 500 ."
    slurm.run("alice", "sh", "-ec", f"cd {folder}; {spoil}")

    assert engine.observe(attempt.handle).phase == "running"
    engine.stop(attempt.handle, 30)
    assert attempt.end().failure.reason == "cancelled"


def test_a_job_that_fills_its_quota_keeps_its_exit_code(slurm, home):
    slurm.run("root", "sh", "-c", "mkdir -p /tmp/small; mount -t tmpfs -o size=3M small /tmp/small")
    engine = engine_on(slurm, home, jobs_folder="/tmp/small/{account} 100%j")

    failure = Attempt.start(engine, task("cat /dev/zero > big || exit 3")).end().failure

    slurm.run("root", "umount", "-l", "/tmp/small")
    assert (failure.reason, failure.exit_code) == ("exit_code", 3)


def test_under_private_data_its_owner_is_asked(slurm, engine):
    with slurm.configured(PrivateData="jobs"):
        attempt = Attempt.start(engine, task(SAVES_ON_TERM, 1)).ready()

        seen = wait_for(lambda: (s := engine.observe(attempt.handle)).grants and s)

    assert seen.phase == "running"


def test_first_commands_set_a_jobs_variables_and_a_failing_one_is_named(slurm, home):
    module = 'module() { false; export LOADED="$2"; }; module load cuda; cd /'
    loads = Attempt.start(engine_on(slurm, home, prelude=module), task("echo $LOADED"))
    fails = Attempt.start(engine_on(slurm, home, prelude="modul load cuda\ntrue"), task("true"))

    assert (loads.end().failure, loads.log()) == (None, "cuda\n")
    assert fails.end().failure.reason == "launch"
    assert "commands that run first: modul load cuda" in fails.end().failure.details
