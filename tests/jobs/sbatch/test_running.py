"""A script on this machine, under each confinement."""

import pytest

from jobs.spec.model import Sbatch
from tests.jobs.local.tasks import Run, engine_with, task

SCRIPT = """\
#!/usr/bin/env python
import os, subprocess, sys
print(os.getcwd(), *sys.argv[1:], flush=True)
subprocess.run(["srun", "-K", "sh", "-c", "echo $SLURM_PROCID of $SLURM_NTASKS"])
failing = "[ $SLURM_PROCID = 1 ] && exit 3; exec sleep 600"
sys.exit(subprocess.run(["srun", "--kill-on-bad-exit", "sh", "-c", failing]).returncode)
"""


@pytest.mark.parametrize("layers", [[], ["landlock"], ["bubblewrap"]], ids=str)
def test_a_script_has_its_own_interpreter_folder_and_arguments(tmp_path, layers):
    asked = Sbatch(ntasks_per_node=2, chdir="/usr", args=["a $b"]).model_dump()
    engine = engine_with(tmp_path / "state", layers)

    run = Run(engine, task(SCRIPT), sbatch=asked | {"name": "x", "sweep": None})

    assert run.end().failure.exit_code == 3, run.log()
    assert sorted(run.log().splitlines()) == ["/usr a $b", "0 of 2", "1 of 2"]
