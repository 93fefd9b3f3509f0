import pytest

from jobs.errors import Invalid
from jobs.submarine import convert
from jobs.submarine.flags import read_flags

BASE = {"name": "j", "worker_resources": "memory=1G", "worker_launch_cmd": "python train.py"}
PS = {"num_workers": 2, "num_ps": 1, "ps_resources": "memory=2G", "ps_launch_cmd": "serve"}


def converted(*words, **flags):
    """A small valid job with these flags on top. None takes one away."""
    pairs = [(f"--{k}", str(v)) for k, v in (BASE | flags).items() if v is not None]
    return convert(read_flags([*(word for pair in pairs for word in pair), *words]))


def refusal(*words, **flags):
    with pytest.raises(Invalid) as caught:
        converted(*words, **flags)
    return str(caught.value)


def noted(conversion):
    return [note.partition(":")[0] for note in conversion.notes]
