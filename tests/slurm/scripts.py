"""Submits a script for `sbatch` as its user would."""

import json
import os
import subprocess

from tests.running_portal import GPUYARD

SEEN = """\
echo saw task $SLURM_PROCID/$SLURM_NTASKS local $SLURM_LOCALID node $SLURM_NODEID/$SLURM_NNODES \
cpus $SLURM_CPUS_PER_TASK gpus $CUDA_VISIBLE_DEVICES name $SLURM_JOB_NAME rank $RANK$WORLD_SIZE \
$([ -f "$SLURM_SUBMIT_DIR/seen.sh" ] && echo at home)
"""


def submit(api, folder):
    """The jobs that its `job.slurm` becomes."""
    variables = os.environ | {"GPUYARD_URL": api.url, "GPUYARD_TOKEN": api.token}
    command = [*GPUYARD, "submit", "job.slurm", "--json"]
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    if sweep := (job := json.loads(done.stdout))["sweep"]:
        return [each["id"] for each in api.get("jobs/", sweep=sweep["id"]).json()["results"]]
    return [job["id"]]
