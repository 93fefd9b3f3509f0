"""The same scripts by plain `sbatch` and through the portal. Each rank has to see the same."""

import re
import shutil
from pathlib import Path

import pytest

from tests.frameworks.conftest import torch_environment  # noqa: F401
from tests.slurm.scripts import SEEN, submit
from tests.support import ROOT, unavailable, wait_for

HEAD = """
nodes=( $(scontrol show hostnames "$SLURM_JOB_NODELIST") )
head=$(srun --nodes=1 --ntasks=1 -w "${nodes[0]}" hostname --ip-address)
port=$((20000 + RANDOM % 9000))
"""
SCRIPTS = {
    "no srun": "#SBATCH --gres=gpu:a100:2 -c 3\nfalse\nsh seen.sh",
    "no srun on two nodes": "#SBATCH -N2 --gpus-per-node=a100:2 -c2\nsh seen.sh",
    "a task for each GPU": "#SBATCH -N2 --ntasks-per-node=2 --gres=gpu:2 -c2\nsrun sh seen.sh",
    "a GPU for each task": "#SBATCH -N2 --ntasks-per-node=2 --gpus-per-task=1 -c1\nsrun sh seen.sh",
    "unbound": "#SBATCH -N1 -n2 --gpus-per-task=1 --gpu-bind=none -c1\n"
    "srun sh -c 'echo saw $(nvidia-smi -L | wc -l) cards as $CUDA_VISIBLE_DEVICES'",
    "cyclic": "#SBATCH -N2 --ntasks-per-node=2 -c1 -m cyclic\nsrun sh seen.sh",
    "written once, read everywhere": "#SBATCH -N2 -c1\ncd $SLURM_SUBMIT_DIR\n"
    "echo once >> $SLURM_JOB_ID.txt\nsrun sed 's/^/saw /' $SLURM_JOB_ID.txt",
    "the head node": f"#SBATCH -N2 -c1{HEAD}"
    'srun echo saw ${#nodes[@]} $([ "$head" = "$(hostname --ip-address)" ] && echo first)',
    "steps side by side": "#SBATCH -N1 -n2 --gres=gpu:2 -c1\nfor n in 1 2; do\n"
    "srun --exact -n1 --gres=gpu:1 --mem=100M sh -c 'sleep 3; nvidia-smi -L' >$n.txt &\ndone\n"
    "wait; echo saw $(sort -u 1.txt 2.txt | wc -l) cards",
    "an array": "#SBATCH --array=1-5:4%1\nenv | grep ^SLURM_ARRAY_TASK_ | sort | xargs echo saw",
}
TRAININGS = {
    "torchrun": f"#SBATCH -N2 --gpus-per-node=2 -c2{HEAD}srun torchrun --nnodes $SLURM_NNODES "
    "--nproc_per_node $SLURM_GPUS_PER_NODE --rdzv_id $RANDOM --rdzv_backend c10d "
    "--rdzv_endpoint $head:$port meet.py plain",
    "plain": f"#SBATCH -N2 --ntasks-per-node=2 --gres=gpu:2 -c1{HEAD}"
    "export MASTER_ADDR=$head MASTER_PORT=$port WORLD_SIZE=$SLURM_NTASKS\n"
    "srun bash -c 'RANK=$SLURM_PROCID exec python meet.py plain'",
    "lightning": "#SBATCH -N2 --ntasks-per-node=2 --gres=gpu:2 -c1\n"
    "export PL_TRAINER_NUM_NODES=$SLURM_NNODES\nsrun python meet.py lightning",
    "accelerate": f"#SBATCH -N2 --ntasks-per-node=1 --gres=gpu:2 -c2{HEAD}"
    'srun bash -c "accelerate launch --multi_gpu --num_processes 4 --num_machines $SLURM_NNODES '
    "--machine_rank \\$SLURM_NODEID --main_process_ip $head --main_process_port $port "
    'meet.py accelerate"',
}


@pytest.fixture(scope="module")
def token(portal):
    return portal.add_user("bob")


def both_ways(slurm, portal, api, folder, script, pattern):
    """The lines that match, from `sbatch` and from the portal."""
    (folder / "job.slurm").write_text(script)
    (folder / "seen.sh").write_text(SEEN)
    shutil.copy(ROOT / "tests/frameworks/projects/ranks/meet.py", folder)
    there = f"{slurm.home('bob')}/{folder.name}"
    for path in folder.iterdir():
        write = 'mkdir -p "$0" && cat > "$0/$1"'
        slurm.run("bob", "sh", "-c", write, there, path.name, input=path.read_text())
    slurm.run("bob", "sh", "-c", 'cd "$0" && rm -f *.out; sbatch job.slurm', there)
    wait_for(lambda: not slurm.run("bob", "squeue", "-h", "--me").stdout, 600)
    plain = slurm.run("bob", "sh", "-c", 'cat "$0"/slurm-*.out', there).stdout
    jobs = submit(api, folder)
    ends = [api.wait(job, timeout=600) for job in jobs]
    ours = "".join(map(api.log, jobs))
    assert {end["state"] for end in ends} == {"succeeded"}, (ends[0]["message"], ours)
    found = [sorted(re.findall(pattern, text)) for text in (plain, ours)]
    assert found[0], plain
    return found


@pytest.mark.parametrize("name", SCRIPTS)
def test_each_rank_sees_what_it_sees_under_sbatch(slurm, portal, token, tmp_path, name):
    script = f"#!/bin/bash\n#SBATCH --mem=500M -J same\n{SCRIPTS[name]}\n"

    plain, ours = both_ways(slurm, portal, token, tmp_path, script, "(?m)^saw .*")

    assert ours == plain


@pytest.mark.parametrize("name", TRAININGS)
def test_four_ranks_train_together(slurm, portal, token, tmp_path, torch_environment, name):  # noqa: F811
    slurm.share(torch_environment)
    first, _, rest = TRAININGS[name].partition("\n")
    script = f"#!/bin/bash\n{first} --mem=4G\nPATH={torch_environment}/bin:$PATH\n{rest}\n"

    plain, ours = both_ways(slurm, portal, token, tmp_path, script, r"rank \d+ of \d+ trained")

    assert ours == plain == [f"rank {rank} of 4 trained" for rank in range(4)]


def test_mpirun_starts_a_rank_for_each_task(slurm, portal, token, tmp_path):
    if not (mpirun := shutil.which("mpirun")):
        unavailable("Open MPI is not installed")
    slurm.share(Path(mpirun).parents[1])
    rank = "echo saw $OMPI_COMM_WORLD_RANK of $OMPI_COMM_WORLD_SIZE as $OMPI_COMM_WORLD_LOCAL_RANK"
    # Between nodes Open MPI will not use loopback, which is all that the sandbox has.
    header = "#!/bin/bash\n#SBATCH -N1 --ntasks=4 --mem=1G"
    script = f"{header}\n{mpirun} --bind-to none sh -c '{rank}'\n"

    plain, ours = both_ways(slurm, portal, token, tmp_path, script, "(?m)^saw .*")

    assert ours == plain == [f"saw {rank} of 4 as {rank}" for rank in range(4)]


def test_a_term_from_slurm_reaches_each_task_once(slurm, token, tmp_path):
    """As at the start of a preemption."""
    counts = "n=0; trap 'n=$((n+1))' TERM; echo ready; sleep 600 & wait; sleep 3; echo got $n"
    (tmp_path / "counts.sh").write_text(counts)
    (tmp_path / "job.slurm").write_text("#SBATCH -N2 -c1 --mem=500M\nsrun bash counts.sh\n")
    (job,) = submit(token, tmp_path)
    token.wait_for_log(job, "ready\n" * 2)

    slurm.run("bob", "scancel", "--me", "--signal=TERM")

    token.wait(job)
    assert re.findall(r"got \d", token.log(job)) == ["got 1"] * 2
