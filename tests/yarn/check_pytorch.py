"""Real PyTorch on the sandbox. Run by name, with TORCH_ENVIRONMENT naming a venv that has it."""

import os

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("command", ["python train.py", "torchrun train.py"])
def test_both_workers_end_with_equal_weights(portal, alice, command):
    portal.run("environment", "add", "torch", os.environ["TORCH_ENVIRONMENT"])
    script = alice.upload("train.py", (ROOT / "examples/ddp/train.py").read_bytes())
    resources = {"gpus": 1, "memory": "2G"}

    job = alice.submit(
        command, environment="torch", workers=2, resources=resources, files=[f"{script}:."]
    )

    alice.wait(job, "succeeded", timeout=300)
    assert alice.output(job, "weights-0.sha256") == alice.output(job, "weights-1.sha256")
    assert "rank 1 of 2" in alice.log(job, task=1)
    assert float(alice.log(job).partition("step 300 loss ")[2].split()[0]) < 0.1
