"""Scripts for `sbatch` on a real Slurm. check_sbatch.py compares many more with the real thing."""

import re

import pytest

from jobs.sbatch import convert
from jobs.sbatch.options import KNOWN
from jobs.spec.values import parse_seconds
from tests.slurm.scripts import SEEN, submit

SAVES = "trap 'sleep 1; echo saved $SLURM_PROCID; exit' TERM; echo ready; sleep 600 & wait"


def test_every_option_that_sbatch_lists_is_known(slurm):
    listed = re.findall(r"(?m)^ +(?:-., )?--([a-z-]+)", slurm.run("alice", "sbatch", "-h").stdout)

    assert len(listed) > 50 and set(listed) <= KNOWN


@pytest.mark.parametrize(
    "header",
    [
        "#SBATCH -Ja\\#b#c\n#SBATCH --time 1:30 -Qc2",
        "#SBATCH --job 'a # \\'b' -t1-2\n\n  # note\n##SBATCH -c4\n #SBATCH -c5\n#SBATCH\t-c 3",
        '#SBATCH -J x -J "y"z -t 1-2:3 --cpus-per-t=2\ntrue\n#SBATCH -J late -t5',
    ],
)
def test_options_are_read_as_sbatch_reads_them(slurm, header):
    script = f"#!/bin/sh\n{header}\ntrue\n"
    slurm.run("carol", "sbatch", "--hold", input=script)
    held = ["squeue", "--me", "-h", "-t", "PD", "-o", "%j|%c|%l"]
    name, cpus, limit = slurm.run("carol", *held).stdout.strip().split("|")
    slurm.run("carol", "scancel", "--me", "-t", "PD")

    data = convert(script).data

    days, _, clock = limit.rpartition("-")
    seconds = int(days or 0) * 86400 + parse_seconds("0:00:00"[: -len(clock)][:7] + clock)
    assert (data["name"], data["resources"]["cpus"]) == (name, int(cpus))
    assert parse_seconds(data["time_limit"]) == seconds


def test_a_script_runs_once_and_its_tasks_get_to_save_when_it_is_cancelled(slurm, portal, tmp_path):
    carol = portal.add_user("carol")
    profile = "export FROM=login LR=login; cd /"
    slurm.run("carol", "sh", "-c", "cat > ~/.bash_profile", input=profile)
    (tmp_path / "seen.sh").write_text(SEEN)
    (tmp_path / "saves.sh").write_text(SAVES)
    (tmp_path / "job.slurm").write_text(
        "#!/bin/bash\n#SBATCH -N2 --ntasks-per-node=2 --gres=gpu:2 -c2 --mem=500M --export=LR=1\n"
        "false\necho once $FROM $LR\nsrun sh seen.sh\nsrun bash saves.sh\n"
    )

    (job,) = submit(carol, tmp_path)
    carol.wait_for_log(job, "ready\n" * 4)
    carol.cancel(job)
    carol.wait(job, "cancelled")
    slurm.run("carol", "sh", "-c", "rm ~/.bash_profile")

    assert sorted(re.findall("(?m)^(?:once|saw|saved) .*", carol.log(job) + carol.log(job, 1))) == [
        "once login 1",
        *(f"saved {rank}" for rank in range(4)),
        *(
            f"saw task {n}/4 local {n % 2} node {n // 2}/2 cpus 2 gpus 0,1 "
            "name job.slurm rank at home"
            for n in range(4)
        ),
    ]
