"""Nothing of a task outlives it, with a PID namespace of its own or without."""

import os
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from tests.jobs.local.tasks import engine_with
from tests.running_portal import ForkedPortal, is_alive
from tests.support import require, wait_for

GRACE_SECONDS = 2
ONE_GPU = {"resources": {"gpus": 1}, "grace_period": f"{GRACE_SECONDS}s"}
# A grandchild in a session of its own that shrugs off TERM. Its lock stands for a GPU's memory.
STUBBORN = """
cat > stubborn.py <<'END'
import fcntl, os, signal, time
if os.fork():
    os._exit(0)
os.setsid()
memory = open(os.path.expanduser("~/.cache/gpu-memory"), "w")
fcntl.flock(memory, fcntl.LOCK_EX)
signal.signal(signal.SIGTERM, lambda *_: print("ignoring TERM"))
open("ready", "w").close()
time.sleep(600)
END
python stubborn.py
until [ -e ready ]; do sleep 0.05; done
"""
NEEDS_A_CLEAR_GPU = "flock --nonblock ~/.cache/gpu-memory true"


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def portal(request, tmp_path_factory):
    """The first has an empty PATH: no bubblewrap, and no redis-server either."""
    folder = tmp_path_factory.mktemp(request.param)
    if request.param == "bubblewrap":
        require("bwrap", "redis-server")
    engine_with(folder / "trial", [request.param])
    path = os.environ["PATH"] if request.param == "bubblewrap" else str(folder)
    with ForkedPortal(folder, PATH=path, GPUYARD_SIMULATED_GPUS="1") as running:
        running.isolation = request.param
        yield running


@pytest.fixture(scope="module")
def ada(portal):
    return portal.add_user("ada")


@pytest.fixture
def stubborn(portal, ada):
    """A running job, all of its processes, and a job that waits for its GPU."""
    job = ada.hold(STUBBORN, **ONE_GPU)
    (runner,) = portal.runners(job)
    processes = runner.children(recursive=True)
    assert any("stubborn.py" in process.cmdline() for process in processes if is_alive(process))
    waiting = ada.submit(NEEDS_A_CLEAR_GPU, **ONE_GPU)
    ada.wait(waiting, "scheduled")
    yield job, processes, waiting
    ada.cancel(job)


@pytest.mark.parametrize("ending", ["cancelled", "succeeded"])
def test_a_stubborn_grandchild_gets_term_then_grace_then_kill(portal, ada, stubborn, ending):
    job, processes, waiting = stubborn
    asked_at = datetime.now(UTC)
    (ada.cancel if ending == "cancelled" else portal.release)(job)

    task = ada.wait(job, ending)["attempts"][0]["tasks"][0]
    assert task["isolation"] == portal.isolation
    assert "ignoring TERM" in ada.log(job)
    assert datetime.fromisoformat(task["ended_at"]) >= asked_at + timedelta(seconds=GRACE_SECONDS)
    assert not any(map(is_alive, processes))
    assert ada.wait(waiting)["state"] == "succeeded"


def test_a_killed_runner_takes_its_task_along_and_the_job_is_lost(portal, ada, stubborn):
    job, processes, waiting = stubborn
    portal.runners(job)[0].kill()

    found = ada.wait(job, "failed")
    assert (found["reason"], found["exit_code"]) == ("lost", None)
    assert ada.wait(waiting)["state"] == "succeeded"
    assert not any(map(is_alive, processes))


def test_a_runner_that_is_told_to_end_lets_its_task_save_first(portal, ada):
    job = ada.hold("trap 'echo saved; exit 0' TERM")
    portal.runners(job)[0].terminate()
    assert ada.wait(job, "failed")["reason"] == "lost"
    assert "saved" in ada.log(job)


def test_a_shutdown_is_no_success_although_the_command_exits_with_0(portal, ada):
    job = ada.hold("trap 'exit 0' TERM")
    (runner,) = portal.runners(job)
    processes = runner.children(recursive=True)

    runner.suspend()  # So that it learns of its own signal and of the exit together.
    try:
        runner.terminate()
        shells = [each for each in processes if is_shell(each)]
        for shell in shells:
            with suppress(psutil.NoSuchProcess):
                shell.terminate()
        wait_for(lambda: not any(map(is_alive, processes)))
    finally:
        runner.resume()

    assert ada.wait(job)["reason"] == "lost"


def is_shell(process):
    with suppress(psutil.NoSuchProcess):
        return process.name() == "bash"


def test_a_retry_can_follow_an_absolute_link_within_its_outputs(ada):
    command = """
        cd "$GPUYARD_OUTPUT_DIR"
        [ "$GPUYARD_ATTEMPT" = 2 ] || { echo weights > 3.pt; ln -s "$PWD/3.pt" last.pt; exit 1; }
        cat last.pt
    """
    job = ada.submit(command, retries=1)

    assert ada.wait(job)["state"] == "succeeded"
    assert ada.output(job, "last.pt") == b"weights\n"


def test_an_output_with_an_old_date_is_not_replaced_from_the_work_folder(ada):
    command = """
        sleep 0.1  # Files bear a clock that lags by up to a tick.
        echo real > a; touch -d 2001-02-03 a; cp -p a "$GPUYARD_OUTPUT_DIR"; echo scratch > a
    """
    job = ada.submit(command)

    ada.wait(job, "succeeded")
    assert ada.output(job, "a") == b"real\n"


def test_a_script_that_kills_its_own_process_group_spares_the_runner(ada):
    job = ada.submit("trap '' TERM; kill 0; exit 3")
    found = ada.wait(job, "failed")
    assert (found["reason"], found["exit_code"]) == ("exit_code", 3)


def test_pip_installs_for_this_job_alone(ada):
    build = """
mkdir -p toy/toy-1.dist-info && cd toy && touch toy.py toy-1.dist-info/RECORD
printf 'Metadata-Version: 2.1\\nName: toy\\nVersion: 1\\n' > toy-1.dist-info/METADATA
printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n' > toy-1.dist-info/WHEEL
python -m zipfile -c ../toy-1-py3-none-any.whl * && cd .. && rm -r toy
"""
    look = "python -c 'import toy' 2>/dev/null && echo found || echo missing"
    install = "pip install --no-index --target deps *.whl; pip install --no-index *.whl"
    assert ada.succeed(f"{build}\n{install}\n{look}").endswith("found\n")
    assert ada.succeed(look) == "missing\n"


def test_the_operator_and_the_job_page_are_told_when_landlock_stands_in(portal, ada):
    job = ada.submit("true")
    page = portal.session("ada").get(ada.wait(job, "succeeded")["url"])
    assert page.ok
    assert "Unconfined" not in page.text
    assert ("Landlock" in page.text) == (portal.isolation == "landlock")
    assert ("confined by Landlock" in portal.output) == (portal.isolation == "landlock")


def test_a_burst_of_jobs_runs_with_or_without_redis(portal, ada):
    has_redis = portal.isolation == "bubblewrap"
    assert ("redis-server" in [each.name() for each in portal.services()]) == has_redis
    assert ("redis-server is not installed" not in portal.output) == has_redis
    for number, job in enumerate([ada.submit(f"echo {number}") for number in range(8)]):
        ada.wait(job, "succeeded")
        assert ada.log(job) == f"{number}\n"


def test_a_task_has_the_users_cache_and_none_of_the_portals_variables(ada):
    ada.succeed("echo weights > ~/.cache/model")
    assert ada.succeed("cat ~/.cache/model; echo ${GPUYARD_HOME-unset}") == "weights\nunset\n"
