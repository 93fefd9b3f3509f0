"""What a script's lines become. tests/slurm/test_sbatch.py holds the reading to the real thing."""

import pytest

from jobs.errors import Invalid
from jobs.sbatch import convert, is_script
from jobs.sbatch.options import KNOWN
from jobs.spec import parse_spec


def converted(*options, body="srun python train.py"):
    return convert("\n".join(["#!/bin/bash", *(f"#SBATCH {each}" for each in options), body]))


def test_a_usual_script_becomes_a_spec_without_its_options():
    found = converted(
        "-J 'res net' --comment=first' try'  # --qos=low",
        "-N2 --tasks-per-node 4 -c3",
        "--gres=gpu:a100:4,nic --mem-per-cpu=2gb -t 1-12",
        "--part=main -Avision -q high -C ib --signal=B:TERM@120",
        "--array=1-7:3%2 --export=ALL,LR=0.1",
        body="##SBATCH -N9\nsrun python train.py",
    )

    assert (found.notes, found.refusals) == ([], [])
    array = {"COUNT": "3", "MIN": "1", "MAX": "7", "STEP": "3"}
    assert found.data == {
        "name": "res net",
        "notes": "first try",
        "command": "#!/bin/bash\n##SBATCH -N9\nsrun python train.py",
        "workers": 2,
        "placement": "spread",
        "resources": {
            "gpus": 4,
            "gpu_model": "a100",
            "cpus": 12,
            "memory": "24G",
            "devices": {"nic": 1},
        },
        "sbatch": {"ntasks_per_node": 4, "cpus_per_task": 3},
        "time_limit": "1d12h",
        "grace_period": "2m",
        "queue": "main",
        "account": "vision",
        "qos": "high",
        "node_label": "ib",
        "sweep": {"grid": {"SLURM_ARRAY_TASK_ID": ["1", "4", "7"]}, "parallel": 2},
        "env": {f"SLURM_ARRAY_TASK_{name}": n for name, n in array.items()} | {"LR": "0.1"},
    }


@pytest.mark.parametrize(
    ("options", "workers", "resources", "batch"),
    [
        ("--gres=gpu", 1, {"gpus": 1}, {}),
        (
            "--gres=gpu:1g.10gb:1 --mem=1500",
            1,
            {"gpus": 1, "gpu_model": "1g.10gb", "memory": "1500M"},
            {},
        ),
        ("--gres=gpu:2080ti", 1, {"gpus": 1, "gpu_model": "2080ti"}, {}),
        ("-N2 -G t4:4 --mem-per-gpu=1G", 2, {"gpus": 2, "gpu_model": "t4", "memory": "2G"}, {}),
        ("-G8 --gpus-per-node=4 --cpus-per-gpu=2", 2, {"gpus": 4, "cpus": 8}, {}),
        ("-N2 -n4 --gpus-per-task=2", 2, {"gpus": 4}, {"ntasks_per_node": 2, "gpus_per_task": 2}),
        ("-N1 -G4 --gpus-per-task=1", 1, {"gpus": 4}, {"ntasks_per_node": 4, "gpus_per_task": 1}),
        ("-G2 --ntasks-per-gpu=2", 1, {"gpus": 2, "cpus": 4}, {"ntasks_per_node": 4}),
        ("-n8 --ntasks-per-node=4", 2, {"cpus": 4}, {"ntasks_per_node": 4}),
    ],
)
def test_sizes_are_those_of_one_node(options, workers, resources, batch):
    data = converted(options).data

    assert (data.get("workers", 1), data["resources"], data["sbatch"]) == (
        workers,
        resources,
        batch,
    )


@pytest.mark.parametrize(
    ("option", "said"),
    [
        ("hetjob", "`roles`"),
        ("-w n1", "cannot name nodes"),
        ("-d afterok:7", "`after`"),
        ("-p a,b", "one plain name"),
        ("-C 'a100|h100'", "one plain name"),
        ("-N2 -n3", "multiple of 2"),
        ("-N2 -G3", "multiple of 2"),
        ("-N $NODES", "expands no variables"),
        ("--gres=gpu:2 --gpus-per-node=4", "other GPUs"),
        ("--gres=gpu:a100:1,gpu:t4:1", "one type"),
        ("--gres=scratch:10G", "plain count"),
        ("--mem=1G --mem-per-cpu=1G", "memory too"),
        ("--mem=1.5G", "whole number"),
        ("--mem=0", "Give the size"),
        ("--exclusive", "gets what it names"),
        ("--gpu=1", "Spell it out"),
        ("--partiton=main", "Did you mean --partition?"),
        ("\u2013\u2013mem=1G", "plain hyphens"),
        ("-J 'open", "Close the quote"),
        ("-t 2h", "HH:MM:SS"),
        ("-a 0-999999999", "at most 500"),
        ("--export=TOKEN", "Give it a value"),
        ("--export=CUDA_VISIBLE_DEVICES=0", "sets this variable itself"),
        ("--qos", "Give it a value"),
    ],
)
def test_what_would_change_the_job_is_refused_by_its_line(option, said):
    (refusal,) = converted("--comment=fine", option).refusals

    assert refusal.startswith("Line 3: ") and said in refusal


@pytest.mark.parametrize("name", sorted(KNOWN - {"ignore-pbs"}))
def test_no_option_is_dropped_without_a_word(name):
    found = converted(f"--{name}=2")

    assert found.notes or found.refusals or found.data != converted().data


def test_lines_that_do_not_count_are_named():
    body = " #SBATCH -c4\n#SBACTH -c5\nconda activate x\n#SBATCH -c6\nLR=$1"
    found = converted("-o out.txt", "-c2", "-c3", "-N2", body=body)

    assert found.data["resources"] == {"cpus": 3} and not found.refusals
    said = ["job's log", "Line 4 overrules", "no `srun`", "a comment", "a comment", "conda.sh"]
    said += ["after the first command, on line 8", "arguments"]
    for line, words, note in zip([2, 3, 5, 6, 7, 8, 9, 10], said, found.notes, strict=True):
        assert note.startswith(f"Line {line}: ") and words in note


def test_a_script_saved_on_windows_is_the_same():
    text = "#!/bin/bash\n#SBATCH -p main\n\nsrun a \\\n b\n"

    assert convert("\ufeff" + text.replace("\n", "\r\n")) == convert(text)


def test_a_spec_with_such_comments_stays_a_spec():
    assert is_script("#SBATCH -N1\nhostname") and is_script("#!/usr/bin/env python\nif a: b")
    assert not is_script("#!/usr/bin/env -S gpuyard submit\n#SBATCH -N1\ncommand: hostname")
    assert not is_script("#SBATCH -N1\ncommand: [unclosed")


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"command": "#!/bin/sh\n\n#SBATCH -N2\na"}, "do nothing in a spec"),
        ({"workers": 2}, "placement: spread"),
        ({"sbatch": {"ntasks_per_node": 2}}, "need 2 CPUs"),
        ({"sbatch": {"gpus_per_task": 1}, "resources": {"gpus": 4}}, "use 1 GPUs"),
    ],
)
def test_an_edited_spec_has_to_agree_with_itself(keys, said):
    with pytest.raises(Invalid, match=said):
        parse_spec({"command": "a", "sbatch": {}} | keys)
