"""Nodes, tasks, CPUs, GPUs and memory. A worker is one of the script's nodes."""

import math
import re
from typing import Any

from jobs.sbatch.directives import Option, Script
from jobs.spec.values import format_mib

MIB_PER_UNIT = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}
GPU_OPTIONS = ("gres", "gpus-per-node", "gpus-per-task", "gpus")


class Unfit(Exception):
    def __init__(self, option: Option, text: str) -> None:
        self.option, self.text = option, text


def size_keys(script: Script) -> dict[str, Any]:
    """Raises `Unfit`, since each of these numbers rests on those before it."""
    given = script.options
    asked, devices = _gpus_and_devices(given)
    nodes, tasks = _nodes_and_tasks(script, asked)
    gpus, model = _gpus_on_a_node(given, asked, nodes, tasks or 1)
    if per_gpu := _count(given, "ntasks-per-gpu"):
        if not gpus or tasks not in (None, per_gpu * gpus):
            raise Unfit(given["ntasks-per-gpu"], "Ask for GPUs, and remove the other task counts.")
        tasks = per_gpu * gpus
    cpus_per_task = _count(given, "cpus-per-task")
    cpus = _cpus(given, tasks or 1, cpus_per_task, gpus)
    if option := given.get("exclusive"):
        if not gpus:
            raise Unfit(option, "A job gets what it names. Ask for a node's GPUs, CPUs and memory.")
        script.note(option, "The job gets what it names, and may share its nodes with others.")
    resources = {"gpus": gpus, "gpu_model": model, "cpus": cpus, "devices": devices}
    resources["memory"] = _memory(script, cpus or 1, gpus)
    batch = {"ntasks_per_node": tasks, "cpus_per_task": cpus_per_task}
    if "gpus-per-task" in asked and asked["gpus-per-task"][0] * (tasks or 1) == gpus:
        batch["gpus_per_task"] = asked["gpus-per-task"][0]
    return {
        **({"workers": nodes, "placement": "spread"} if nodes > 1 else {}),
        "resources": {key: value for key, value in resources.items() if value},
        "sbatch": {key: value for key, value in batch.items() if value},
    }


def _count(given: dict[str, Option], name: str) -> int | None:
    if not (option := given.get(name)):
        return None
    if not re.fullmatch(r"0*[1-9][0-9]{0,5}", option.value):
        raise Unfit(option, "Give a whole number from 1. Slurm expands no variables here.")
    return int(option.value)


def _gpus_and_devices(
    given: dict[str, Option],
) -> tuple[dict[str, tuple[int, str]], dict[str, int]]:
    """The count and the type by each option that asks for GPUs, and the other GRES."""
    asked, devices = {}, {}
    for option in filter(None, map(given.get, GPU_OPTIONS)):
        for entry in option.value.split(",") if option.value.lower() != "none" else ():
            entry = re.sub("^gres[:/]", "", entry) if option.name == "gres" else f"gpu:{entry}"
            found = re.fullmatch(
                r"([\w.-]+)(?::(?!\d+[kmgtKMGT]?$)([\w.+-]+))?(?::(\d{1,6}))?", entry
            )
            if not found or (found[1] != "gpu" and found[2]):
                example = "gpu:2 or gpu:a100:2" if option.name == "gres" else "2 or a100:2"
                raise Unfit(option, f"Give a plain count, as in {example}.")
            if found[1] != "gpu":
                devices[found[1]] = int(found[3] or 1)
            elif option.name in asked:
                raise Unfit(option, "A job has one type of GPU. Keep one.")
            else:
                asked[option.name] = int(found[3] or 1), found[2] or ""
    return asked, devices


def _nodes_and_tasks(script: Script, asked: dict[str, tuple[int, str]]) -> tuple[int, int | None]:
    """The tasks are those of one node, and None if the script does not count them."""
    given = script.options
    total, each = _count(given, "ntasks"), _count(given, "ntasks-per-node")
    if not (total or each) and "gpus" in asked and asked.get("gpus-per-task", (0,))[0]:
        total = _evenly(given["gpus"], asked["gpus"][0], asked["gpus-per-task"][0], "tasks")
    on_each = asked.get("gpus-per-node") or asked.get("gres")
    if option := given.get("nodes"):
        if not (span := re.fullmatch(r"([1-9]\d{0,5})(?:-(\d{1,6}))?", option.value)):
            raise Unfit(option, "Give a whole number from 1. Slurm expands no variables here.")
        nodes = int(span[1])
        if total and each:
            nodes = max(nodes, min(math.ceil(total / each), int(span[2] or nodes)))
        if int(span[2] or nodes) != int(span[1]):
            script.note(option, f"A job has a fixed number of nodes. This one gets {nodes}.")
    elif total and each:
        nodes = math.ceil(total / each)
    elif "gpus" in asked and on_each and on_each[0]:
        nodes = _evenly(given["gpus"], asked["gpus"][0], on_each[0], "nodes") or 1
    else:
        nodes = 1
        if (total or 1) > 1 and "ntasks" in given:
            script.note(given["ntasks"], "All of these run on one node. For more, add --nodes.")
    if not total:
        return nodes, each
    counted = given.get("ntasks") or given["gpus"]
    if each and total > each * nodes:
        raise Unfit(counted, "That is more than --nodes times --ntasks-per-node. Correct one.")
    return nodes, _evenly(counted, total, nodes, "nodes")


def _evenly(option: Option, total: int, parts: int, among: str) -> int:
    if total % parts:
        raise Unfit(option, f"The {among} of a job are alike. Give a multiple of {parts}.")
    return total // parts


def _gpus_on_a_node(
    given: dict[str, Option], asked: dict[str, tuple[int, str]], nodes: int, tasks: int
) -> tuple[int, str]:
    gpus, model, first = 0, "", None
    for name, (count, kind) in asked.items():
        if name == "gpus":
            count = _evenly(given[name], count, nodes, "nodes")
        elif name == "gpus-per-task":
            count *= tasks
        if first and (count != gpus or (kind and model and kind != model)):
            raise Unfit(given[name], f"Line {first.line} asks for other GPUs on a node. Keep one.")
        gpus, model, first = count, kind or model, first or given[name]
    return gpus, model if gpus else ""


def _cpus(given: dict[str, Option], tasks: int, per_task: int | None, gpus: int) -> int | None:
    """None leaves it to the cluster, which gives each GPU one at least."""
    if per_gpu := _count(given, "cpus-per-gpu"):
        if per_task or not gpus:
            raise Unfit(given["cpus-per-gpu"], "This needs GPUs, and no --cpus-per-task.")
        return per_gpu * gpus
    least = _count(given, "mincpus")
    if per_task or least or "mem-per-cpu" in given or tasks > max(gpus, 1):
        return max(tasks * (per_task or 1), least or 1)
    return None


def _memory(script: Script, cpus: int, gpus: int) -> str | None:
    times = {"mem": 1, "mem-per-cpu": cpus, "mem-per-gpu": gpus}
    options = sorted(filter(None, map(script.options.get, times)), key=lambda each: each.line)
    if not options:
        return None
    option = options[-1]
    if options[1:]:
        raise Unfit(option, f"Line {options[0].line} asks for memory too. Keep one.")
    if not (size := re.fullmatch(r"(\d{1,12})(?:([KMGT])B?)?", option.value.upper())):
        raise Unfit(option, "Give a whole number with a unit, such as 500M or 16G.")
    if not times[option.name]:
        raise Unfit(option, "The script asks for no GPUs. Use --mem.")
    if mib := math.ceil(int(size[1]) * MIB_PER_UNIT[size[2] or ""]):
        return format_mib(mib * times[option.name])
    if not gpus:
        raise Unfit(option, "A job cannot ask for all of a node's memory. Give the size.")
    script.note(option, "The job gets the usual memory for its GPUs. For more, give the size.")
    return None
