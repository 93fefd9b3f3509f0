"""What could never run on a cluster. A node that is drained or off may well come back."""

import re
from collections.abc import Iterable, Iterator, Sequence

from jobs.engines import fit
from jobs.engines.fit import CPUS, GPU, MEMORY, Resources
from jobs.engines.slurm.config import NAME, SlurmConfig
from jobs.engines.slurm.facts import Facts, NodeKind, Partition, Sizing
from jobs.spec import JobSpec
from jobs.spec.values import format_seconds

Refusals = Iterator[tuple[str, str]]


def partition_name(spec: JobSpec, config: SlurmConfig) -> str:
    """Empty for Slurm's own default."""
    spare = config.opportunistic_partition if spec.execution == "opportunistic" else ""
    return spare or spec.queue or config.default_queue


def nodes_apart(
    spec: JobSpec, need: Resources, facts: Facts, rooms: Iterable[Resources]
) -> int | None:
    """How many of `rooms` such a worker fits, if each has to have a node of its own."""
    has_others = need.keys() - {GPU, CPUS, MEMORY}
    is_by_node = GPU in need and facts.settings.select_plugin != "cons_tres"
    if spec.placement != "spread" and not has_others and not is_by_node:
        return None
    return sum(not fit.task_misfit(need, [room]) for room in rooms)


def refusals(
    cluster: str, config: SlurmConfig, spec: JobSpec, needs: Sequence[Resources], facts: Facts
) -> Refusals:
    names = {key: getattr(spec, key) or "" for key in ("queue", "account", "qos", "node_label")}
    if bad := [key for key, name in names.items() if not re.fullmatch(f"({NAME})?", name)]:
        rule = "Give one name, as Slurm lists it: letters, digits and _ . + : @ -."
        yield from ((key, rule) for key in bad)
        return
    if spec.execution == "opportunistic":
        yield from _opportunistic(cluster, config, spec)
    name = partition_name(spec, config)
    partition = facts.partition(name)
    open_ones = [each for each in facts.partitions if each.takes_jobs]
    if facts.partitions and partition not in open_ones:  # There are none where they are private.
        which = f"partition named {name}" if name else "default partition"
        choices = _listed([each.name for each in open_ones])
        yield "queue", f"No {which} takes jobs on {cluster}. Choose from: {choices}."
        return
    for key, message in _misfits(spec, needs, facts, partition):
        others = (each for each in open_ones if each is not partition)
        able = [each.name for each in others if not any(_misfits(spec, needs, facts, each))]
        is_free_to_move = spec.execution != "opportunistic" or not config.opportunistic_partition
        advice = f" It fits with `queue` set to: {_listed(able)}." * bool(able and is_free_to_move)
        yield key, message + advice


def _opportunistic(cluster: str, config: SlurmConfig, spec: JobSpec) -> Refusals:
    if not (config.opportunistic_partition or config.opportunistic_qos):
        yield (
            "execution",
            f"No partition or QOS of {cluster} is set for opportunistic jobs. Use `execution: "
            "guaranteed`, or ask an admin to name one in the cluster's settings.",
        )
    for key, word, set_to in (
        ("queue", "partition", config.opportunistic_partition),
        ("qos", "QOS", config.opportunistic_qos),
    ):
        if set_to and getattr(spec, key) not in (None, set_to):
            advice = f"Remove `{key}`, or use `execution: guaranteed`."
            yield key, f"Opportunistic jobs on {cluster} use the {word} {set_to}. {advice}"


def _misfits(
    spec: JobSpec, needs: Sequence[Resources], facts: Facts, partition: Partition | None
) -> Refusals:
    where = f"partition {partition.name}" if partition else "this cluster"
    longest = partition.time_limit_seconds if partition else None
    if longest is not None and (spec.time_limit or 0) > longest:
        allowed = f"Jobs in {where} may run for {format_seconds(longest)} at most."
        yield "time_limit", f"{allowed} Lower `time_limit`."
    if not facts.kinds:  # They are private, or in a cloud that has not started any.
        return
    kinds = [kind for kind in facts.kinds if not partition or partition.name in kind.partitions]
    if not kinds:
        yield "queue", f"There are no nodes in {where}."
    elif not (labelled := [k for k in kinds if spec.node_label in (None, *k.features)]):
        known = _listed(sorted({feature for kind in kinds for feature in kind.features}))
        yield (
            "node_label",
            f"No node in {where} has the feature {spec.node_label}. Features: {known}.",
        )
    else:
        where += f" with the feature {spec.node_label}" if spec.node_label else ""
        yield from _too_large(spec, needs, facts, partition, labelled, where)


def _too_large(
    spec: JobSpec,
    needs: Sequence[Resources],
    facts: Facts,
    partition: Partition | None,
    kinds: Sequence[NodeKind],
    where: str,
) -> Refusals:
    limits = partition.sizing if partition else Sizing(), facts.settings.sizing

    def nodes(gpu_type: str | None) -> list[Resources]:
        able = (kind for kind in kinds if not gpu_type or kind.gpus_of(gpu_type))
        return [room for k in able for room in [k.room(gpu_type, *limits)] * k.count]

    tasks, fits = spec.tasks(), True
    for task, need in zip(tasks, needs, strict=True):
        if task.rank:
            continue
        model = task.resources.gpu_model
        rooms = nodes(gpu_type := facts.gpu_type(model))
        alike = [need] * sum(each.role == task.role for each in tasks)
        if model and not (gpu_type and rooms):
            misfit = fit.Misfit("gpu_model", _no_such_model(model, kinds, where))
        elif lacking := [n for n in need if fit.spec_key(n) == "devices" and not _has(rooms, n)]:
            misfit = fit.Misfit("devices", f"No node in {where} has a GRES named {lacking[0]}.")
        elif not (found := _misfit(alike, rooms, partition, nodes_apart(spec, need, facts, rooms))):
            continue
        else:
            among = f"{where}, among nodes with {gpu_type}" if gpu_type else where
            misfit = fit.Misfit(found.key, f"In {among}: {found.message}")
        fits, field = False, f"{spec.resources_field(task.role)}.{misfit.key}"
        yield "workers" if misfit.key == "workers" else field, misfit.message
    if fits and (found := fit.job_misfit(needs, nodes(None))):
        yield found.key, f"In {where}: {found.message}"


def _misfit(
    alike: Sequence[Resources],
    rooms: Sequence[Resources],
    partition: Partition | None,
    apart: int | None,
) -> fit.Misfit | None:
    need, advice = alike[0], "Lower `workers`."
    if misfit := fit.task_misfit(need, rooms) or fit.job_misfit(alike, rooms):
        return misfit
    if apart is not None and len(alike) > apart:
        each = f"Each of these {len(alike)} workers needs a node of its own"
        return fit.Misfit("workers", f"{each}, and only {apart} can take one. {advice}")
    if most := partition and partition.most_nodes:
        largest = sorted(rooms, key=lambda room: -min(room.get(k, 0) // n for k, n in need.items()))
        if (apart is not None and len(alike) > most) or fit.job_misfit(alike, largest[:most]):
            limit = f"A job may have {most} node{'s' * (most > 1)} at most, and this needs more."
            return fit.Misfit("workers", f"{limit} {advice}")
    return None


def _has(rooms: Sequence[Resources], resource: str) -> bool:
    return any(room.get(resource) for room in rooms)


def _no_such_model(model: str, kinds: Sequence[NodeKind], where: str) -> str:
    if types := sorted({name for kind in kinds for name, _ in kind.gpus} - {""}):
        return f"{model} does not name one type of GPU in {where}. Choose from: {_listed(types)}."
    return f"Slurm has no GPUs with a type in {where}. Remove `gpu_model`, or use a `node_label`."


def _listed(names: Sequence[str]) -> str:
    return ", ".join(names[:30]) + ", ..." * (len(names) > 30) or "none"
