"""A script for `sbatch`, dropped with its project, on a machine without Slurm."""

from playwright.sync_api import expect

SCRIPT = """\
#!/bin/bash
#SBATCH -N1 -n2 --gpus-per-task=1 -c1 --mem=500M
#SBATCH -o out.txt
false
head=$(scontrol show hostnames $SLURM_JOB_NODELIST)
srun -N1 -n1 -w $head echo once
for n in 1 2; do srun -n1 sh -c 'echo $CUDA_VISIBLE_DEVICES; sleep 0.5' >> gpus & done
wait; echo $(sort -u gpus | wc -l) GPUs
srun --cpu-bind=none python train.py -n 5 | sort
srun --mpi=pmix true
echo went on
"""
TRAIN = """\
import os, sys
names = "SLURM_PROCID", "SLURM_NTASKS", "RANK"
gpus = len(os.environ["CUDA_VISIBLE_DEVICES"].split(","))
os.write(1, f"{[*map(os.environ.get, names)]} {gpus} {sys.argv[1:]}\\n".encode())
"""


def test_a_dropped_script_fills_the_form_and_runs_its_tasks(tab, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").write_text(TRAIN)
    (tmp_path / "train").write_text(SCRIPT, newline="\r\n")
    tab.page.goto("/jobs/new/")

    tab.drop(project, tmp_path / "train")

    expect(tab.page.locator("#read")).to_contain_text("Line 3: --output=out.txt")
    expect(tab.page.get_by_label("GPUs", exact=True)).to_have_value("2")
    tab.submit()
    tab.expect_state("failed")
    ranks = [f"['{rank}', '2', None] 1 ['-n', '5']" for rank in (0, 1)]
    expect(tab.log_lines).to_contain_text(["once", "2 GPUs", *ranks, "srun needs Slurm"])
    expect(tab.log_lines).to_have_count(5)


def test_a_pasted_script_fills_the_form(tab):
    tab.page.goto("/jobs/new/")
    tab.fill(command="#SBATCH --mem=3G\nhostname")
    for keys in ("Control+A", "Control+X", "Control+V"):
        tab.page.keyboard.press(keys)

    expect(tab.page.get_by_label("Memory")).to_have_value("3G")
