"""The CPUs and memory of a worker that names none."""

from jobs.engines import fit
from jobs.engines.fit import CPUS, GPU, MEMORY
from jobs.engines.slurm.facts import Facts, NodeKind, Sizing
from jobs.spec import JobSpec
from jobs.spec.model import Resources

MIB_PER_CPU = 2048  # Without GPUs, where the site has no default.


def needs_of(spec: JobSpec, facts: Facts) -> list[fit.Resources]:
    """A device goes by the name of its GRES, which has no vendor in it."""
    tasks, by_role = spec.tasks(), {}
    for task in tasks:
        if not task.rank:
            gres = {name.rpartition("/")[2]: n for name, n in task.resources.device_counts.items()}
            by_role[task.role] = fit.need_of(*size_of(task.resources, facts), gres)
    return [by_role[task.role] for task in tasks]


def size_of(asked: Resources, facts: Facts) -> tuple[int, int]:
    """The least that any partition would give it on any node that it could use, so it fits all.

    The memory is 0 where Slurm gives out none.
    """
    gpu_type, cluster = facts.gpu_type(asked.gpu_model), facts.settings.sizing
    sizings = {partition.name: partition.sizing for partition in facts.partitions}
    is_counted = facts.settings.tracks_memory and not (
        facts.kinds and all(kind.memory_mib <= 1 for kind in facts.kinds)  # RealMemory's default.
    )
    least = {GPU: asked.gpus, CPUS: asked.cpus or 1, MEMORY: (asked.memory or 0) * is_counted}
    places = [
        (kind, sizing)
        for kind in facts.kinds
        for sizing in {sizings.get(name, cluster) for name in kind.partitions} or {cluster}
        if all(kind.room(gpu_type, sizing, cluster)[name] >= n for name, n in least.items())
    ]
    cpus = asked.cpus or min((_cpus(asked.gpus, *place, cluster) for place in places), default=1)
    if not is_counted:
        return cpus, 0
    shares = (_memory(asked.gpus, cpus, *place, cluster) for place in places)
    return cpus, asked.memory or min(shares, default=cpus * (cluster.mib_per_cpu or MIB_PER_CPU))


def _cpus(gpus: int, kind: NodeKind, partition: Sizing, cluster: Sizing) -> int:
    if not gpus:
        return 1
    room = kind.room(None, partition, cluster)[CPUS]
    if default := partition.cpus_per_gpu or cluster.cpus_per_gpu:
        return min(default * gpus, room)
    # Slurm gives out whole cores, so a share of half of one would leave the last GPU without.
    cores = room // kind.threads_per_core * gpus // kind.gpus_of()
    return max(1, cores * kind.threads_per_core)


def _memory(gpus: int, cpus: int, kind: NodeKind, partition: Sizing, cluster: Sizing) -> int:
    if kind.memory_mib <= 1:
        return 0
    defaults = (gpus * s.mib_per_gpu or cpus * s.mib_per_cpu for s in (partition, cluster))
    share = kind.memory_mib * gpus // kind.gpus_of() if gpus else cpus * MIB_PER_CPU
    room = kind.room(None, partition, cluster)[MEMORY]
    most = cpus * (partition.most_mib_per_cpu or cluster.most_mib_per_cpu)
    return min(next(filter(None, defaults), share), room, most or room)
