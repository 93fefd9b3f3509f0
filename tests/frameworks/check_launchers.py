"""Every launcher with every library, on both engines. Too slow for CI, so run it by name:

scripts/test tests/frameworks/check_launchers.py -m "not yarn"
"""

import re

import pytest

from tests.frameworks.launching import (
    PATIENCE_SECONDS,
    PROJECTS,
    assert_ranks_meet,
    assert_saves_when_cancelled,
    submit,
)
from tests.support import ROOT

shapes = pytest.mark.parametrize(("workers", "gpus"), [(1, 1), (1, 2), (2, 1), (2, 2)])


@shapes
@pytest.mark.parametrize(
    "command",
    [
        "torchrun meet.py plain",
        "torchrun meet.py trainer",
        "torchrun meet.py lightning",
        "accelerate launch meet.py accelerate",
        "accelerate launch meet.py trainer",
        "python meet.py lightning",
    ],
)
def test_there_is_a_rank_for_each_gpu(alice, command, workers, gpus):
    assert_ranks_meet(alice, command, workers, gpus, ranks=workers * gpus)


@shapes
@pytest.mark.parametrize("command", ["python meet.py plain", "python meet.py trainer"])
def test_without_a_launcher_there_is_a_rank_for_each_worker(alice, command, workers, gpus):
    assert_ranks_meet(alice, command, workers, gpus, ranks=workers)


@pytest.mark.parametrize(
    ("command", "gpus"),
    [
        ("python save.py", 1),
        ("python save.py > >(tee log)", 1),
        ("python save.py --spawn", 1),
        ("torchrun save.py | tee log", 2),
        ("accelerate launch save.py", 1),
        ("accelerate launch save.py", 2),
    ],
)
def test_a_save_ends_beside_data_loader_workers(alice, command, gpus):
    assert_saves_when_cancelled(alice, command, gpus)


@pytest.mark.parametrize(("workers", "gpus"), [(1, 2), (2, 1)])
def test_lightning_saves_with_all_of_its_ranks(alice, workers, gpus):
    script, env = PROJECTS / "lightning/train.py", {"PL_TRAINER_DEVICES": gpus}
    job = submit(
        alice, "python train.py --slow | tee log", script, workers=workers, gpus=gpus, env=env
    )
    alice.wait_for_log(job, "finished step 101", timeout=PATIENCE_SECONDS)

    alice.cancel(job)

    alice.wait(job, "cancelled", timeout=PATIENCE_SECONDS)
    paths = [item["path"] for item in alice.get(f"jobs/{job}/outputs/").json()["results"]]
    steps = [int(step) for path in paths for step in re.findall(r"step=(\d+)\.ckpt$", path)]
    assert max(steps) > 100, alice.log(job)


@pytest.mark.parametrize("command", ["python train.py", "torchrun train.py"])
def test_the_examples_workers_end_with_equal_weights(alice, command):
    job = submit(alice, command, ROOT / "examples/ddp/train.py", workers=2)

    alice.wait(job, "succeeded", timeout=PATIENCE_SECONDS)

    assert alice.output(job, "weights-0.sha256") == alice.output(job, "weights-1.sha256")
    assert "rank 1 of 2" in alice.log(job, task=1)
    assert float(alice.log(job).partition("step 300 loss ")[2].split()[0]) < 0.1
