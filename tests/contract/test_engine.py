"""The promises in the docstrings of `Engine`."""

import secrets

import pytest

from jobs.engines.base import Launch, TaskLaunch
from jobs.engines.local.engine import LocalEngine
from jobs.engines.outputs import Outputs
from jobs.engines.yarn.engine import YarnEngine
from jobs.localization.cache import Cache
from jobs.runner.files.unpacking import Limits
from tests.slurm.portal import engine_on
from tests.support import wait_for
from tests.toy.toy_backend import Queue, ToyConfig, ToyEngine
from tests.yarn.portal import connection_to


@pytest.fixture(scope="module")
def engine(request, kind, hadoop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("engine")
    if kind == "toy":
        return ToyEngine(Queue(ToyConfig(folder=str(folder))), LocalEngine(folder), "alice")
    if kind == "slurm":
        return engine_on(request.getfixturevalue("slurm"), folder)
    if not hadoop:
        return LocalEngine(folder)
    return YarnEngine(connection_to(hadoop, "alice"), Cache(folder), is_node=lambda address: True)


def launch_of(command):
    task = TaskLaunch("worker", 0, command, cpus=1, memory_mib=256)
    return Launch(f"{secrets.token_hex(4)}/1", 1, 1, "contract", "alice", 1, [task], Limits(1, 1))


def await_end(engine, handle):
    return wait_for(
        lambda: (seen := engine.observe(handle)).phase == "ended" and seen, 90, "the end"
    )


def test_repeating_any_step_runs_the_command_once(request, kind, engine, tmp_path):
    if kind == "slurm":
        tmp_path.chmod(0o777)
        request.getfixturevalue("slurm").share(tmp_path)
    launch = launch_of(f"echo ran | tee -a {tmp_path}/runs; sleep 1; exit 5")
    engine.prepare(launch)
    engine.prepare(launch)
    assert engine.find(launch.folder, 1) is None

    handle = engine.start(launch)
    assert engine.find(launch.folder, 1) == handle
    assert engine.start(launch) == handle
    first = await_end(engine, handle)
    assert engine.start(launch) == handle
    engine.stop(handle, 0)
    engine.tidy(handle.folder)
    engine.tidy(handle.folder)

    assert first.failure.exit_code == 5
    assert await_end(engine, handle) == first
    assert (tmp_path / "runs").read_text() == "ran\n"
    assert b"".join(engine.folder(handle.folder).read_log(0, 0, 4)) == b"ran\n"


def test_work_that_is_stopped_as_it_starts_ends(engine):
    launch = launch_of("sleep 600")
    engine.prepare(launch)
    handle = engine.start(launch)

    engine.stop(handle, 1)

    assert all(grant.released_at for grant in await_end(engine, handle).grants)


def test_an_attempt_that_never_began_has_an_empty_log_and_no_outputs(engine):
    folder = engine.folder("never/1")

    assert (folder.log_size(0), list(Outputs([folder.store], 1).outputs())) == (0, [])
