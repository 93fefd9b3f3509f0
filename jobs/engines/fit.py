"""Whether tasks fit on a cluster's nodes: ever, and now. Its scheduler decides; this explains."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jobs import spec
from jobs.spec.values import in_gib

# Amounts by these names, and other devices by the names that specs give them.
Resources = Mapping[str, int]
GPU, CPUS, MEMORY = spec.GPU, "cpus", "memory_mib"
SPEC_KEYS = {GPU: "gpus", CPUS: "cpus", MEMORY: "memory"}


@dataclass(frozen=True)
class Misfit:
    key: str  # Of the spec's `resources`, or `workers`.
    message: str


def spec_key(resource: str) -> str:
    return SPEC_KEYS.get(resource, "devices")


def need_of(cpus: float, memory_mib: int, device_counts: Resources) -> Resources:
    """Devices come first: they are what people ask about."""
    return {**device_counts, CPUS: int(cpus), **({MEMORY: memory_mib} if memory_mib else {})}


def task_misfit(need: Resources, nodes: Sequence[Resources]) -> Misfit | None:
    """Why one task could not run even on an empty cluster."""
    for resource, wanted in need.items():
        largest = max((node.get(resource, 0) for node in nodes), default=0)
        if wanted > largest:
            key = spec_key(resource)
            advice = f"Lower `{key}`" + (" or add workers." if largest else ".")
            return Misfit(
                key,
                f"A worker asks for {amount_of(resource, wanted)} but the largest node has "
                f"{bare_amount(resource, largest)}. {advice}",
            )
    return None


def job_misfit(needs: Sequence[Resources], nodes: Sequence[Resources]) -> Misfit | None:
    """Why the tasks could never all run at once. A job that passes may still not fit."""
    for need, count in Counter(tuple(need.items()) for need in needs).items():
        if count > (room := sum(_times(dict(need), node) for node in nodes)):
            return Misfit(
                "workers",
                f"This job asks for {count} workers of one size but the cluster has room for "
                f"{room}, even when it is empty. Lower `workers`, or what each asks for.",
            )
    for resource, wanted in _sum(needs).items():
        if wanted > (total := _sum(nodes)[resource]):
            return Misfit(
                "workers",
                f"This job asks for {amount_of(resource, wanted)} in all but the cluster has "
                f"{bare_amount(resource, total)}.",
            )
    return None


def shortage(needs: Sequence[Resources], free: Sequence[Resources]) -> str | None:
    """What keeps these tasks from starting now, or None if there seems to be room."""
    for resource, wanted in _sum(needs).items():
        available = sum(node.get(resource, 0) for node in free)
        if wanted > available:
            now = bare_amount(resource, available)
            return f"Needs {amount_of(resource, wanted)}; free now: {now}."
        each = max(need.get(resource, 0) for need in needs)
        largest = sum(need.get(resource, 0) == each for need in needs)
        if sum(node.get(resource, 0) // each for node in free) < largest:
            return (
                f"A worker needs {amount_of(resource, each)} on one node. "
                f"{bare_amount(resource, available)} are free, but on different nodes."
            )
    if job_misfit(needs, free):
        return "No node has the GPUs, CPUs and memory of a worker free together."
    return None


def _times(need: Resources, node: Resources) -> int:
    return min(node.get(resource, 0) // wanted for resource, wanted in need.items())


def _sum(amounts: Sequence[Resources]) -> Counter[str]:
    total = Counter[str]()
    for amount in amounts:
        total.update(amount)
    return total


def bare_amount(resource: str, amount: int) -> str:
    return in_gib(amount) if resource == MEMORY else str(amount)


def amount_of(resource: str, amount: int) -> str:
    if resource == MEMORY:
        return f"{bare_amount(resource, amount)} of memory"
    noun = {GPU: "GPU", CPUS: "CPU"}.get(resource, f"{resource} device")
    return f"{amount} {noun}{'s' * (amount != 1)}"
