"""Submarine's flags, each with one dash or two. A job file is read into the same form."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field

from jobs.errors import Invalid

SWITCH = ""
# Each flag, and what follows it.
SUBMARINE_FLAGS = {
    "f": "FILE",
    "name": "NAME",
    "framework": "tensorflow|pytorch|mxnet",
    "input_path": "PATH",
    "checkpoint_path": "PATH",
    "saved_model_path": "PATH",
    "docker_image": "IMAGE",
    "queue": "QUEUE",
    "num_workers": "N",
    "worker_resources": "memory=4G,vcores=2,gpu=1",
    "worker_launch_cmd": "COMMAND",
    "worker_docker_image": "IMAGE",
    "num_ps": "N",
    "ps_resources": "RESOURCES",
    "ps_launch_cmd": "COMMAND",
    "ps_docker_image": "IMAGE",
    "num_schedulers": "0|1",
    "scheduler_resources": "RESOURCES",
    "scheduler_launch_cmd": "COMMAND",
    "scheduler_docker_image": "IMAGE",
    "tensorboard": SWITCH,
    "tensorboard_resources": "RESOURCES",
    "tensorboard_docker_image": "IMAGE",
    "env": "NAME=VALUE",
    "localization": "SOURCE:TARGET[:rw|ro]",
    "quicklink": "LABEL=http://master-0:PORT",
    "wait_job_finish": SWITCH,
    "keytab": "PATH",
    "principal": "NAME",
    "distribute_keytab": SWITCH,
    "insecure": SWITCH,
    "conf": "KEY=VALUE",
    "verbose": SWITCH,
    "help": SWITCH,
}
SPEC_KEYS = ("cluster", "team", "environment")
OWN_FLAGS = {"dry-run": SWITCH} | dict.fromkeys(SPEC_KEYS, "NAME")
FLAGS = SUBMARINE_FLAGS | OWN_FLAGS
REPEATABLE = ("env", "localization", "quicklink", "conf")
OTHER_SPELLINGS = {"h": "help", "dry_run": "dry-run"}


@dataclass
class Request:
    """What was asked for, by flag. A switch that is on has one empty value."""

    values: dict[str, list[str]] = field(default_factory=dict)
    file_keys: dict[str, str] = field(default_factory=dict)  # For flags that a file stands in for.
    ignored_keys: list[str] = field(default_factory=list)

    def __contains__(self, flag: str) -> bool:
        return flag in self.values

    def get(self, flag: str, default: str = "") -> str:
        return self.values.get(flag, [default])[0]

    def all(self, flag: str) -> list[str]:
        return self.values.get(flag, [])

    def spelling(self, flag: str) -> str:
        """The flag or key as the user knows it, for messages."""
        return self.file_keys.get(flag) or ("-f" if flag == "f" else f"--{flag}")

    def refusal(self, flag: str, message: str) -> Invalid:
        return Invalid.of(self.spelling(flag), message)


def read_flags(words: Sequence[str]) -> Request:
    request = Request()
    rest = iter(words)
    for word in rest:
        flag, has_value, value = _split(word)
        if FLAGS[flag] == SWITCH:
            if has_value:
                raise request.refusal(flag, "This is a switch, and takes no value.")
        elif not has_value:
            following = next(rest, None)
            if following is None or (following.startswith("-") and _name(following) in FLAGS):
                raise request.refusal(flag, f"Give a value after it: {FLAGS[flag]}")
            value = following
        if flag in request and FLAGS[flag] != SWITCH and flag not in REPEATABLE:
            raise request.refusal(flag, "This is given twice. Keep one.")
        request.values.setdefault(flag, []).append(value)
    return request


def _name(word: str) -> str:
    name = word.partition("=")[0].removeprefix("-").removeprefix("-")
    return OTHER_SPELLINGS.get(name, name)


def _split(word: str) -> tuple[str, bool, str]:
    if not word.startswith("-"):
        raise Invalid.of(word, "This follows no flag. Put a value that has spaces in quotes.")
    typed, equals, value = word.partition("=")
    if (flag := _name(word)) not in FLAGS:
        close = difflib.get_close_matches(flag, FLAGS, n=1)
        advice = f"Did you mean --{close[0]}?" if close else "--help lists them."
        raise Invalid.of(typed, f"There is no such flag. {advice}")
    return flag, bool(equals), value
