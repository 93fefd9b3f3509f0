"""What each of our jobs that waits on Slurm is told, and one that is still being typed."""

from collections.abc import Iterator, Sequence

from devices.node_states import NodeState
from jobs.engines import fit
from jobs.engines.backend import Backend, Explanation, Waiting
from jobs.engines.fit import GPU
from jobs.engines.inventory import RESERVED, Inventory, ListedWork, NodeReport
from jobs.engines.room import Room, smaller
from jobs.engines.slurm import reasons, text
from jobs.engines.slurm.config import SlurmConfig
from jobs.engines.slurm.facts import Facts, Partition, facts_of
from jobs.engines.slurm.polling.nodes import POWERED_DOWN
from jobs.engines.slurm.refusals import nodes_apart, partition_name
from jobs.spec import JobSpec


def waits(
    backend: Backend[SlurmConfig], seen: Inventory, waiting: Sequence[Waiting]
) -> dict[int, Explanation]:
    ours = {job.handle.application for job in waiting if job.handle}
    listed = {work.id: work for work in seen.waiting or () if work.id in ours}
    explained = {}
    for job in waiting:
        if job.is_hypothetical:
            explained[job.job_id] = _if_submitted(backend, seen, job.spec)
        elif job.observation and job.handle:
            work = listed.get(job.handle.application)
            explained[job.job_id] = _of_pending(job.observation.waiting, work)
    return explained


def _of_pending(reason: str, work: ListedWork | None) -> Explanation:
    """The reason has just been observed. The poll that gave its place may be some seconds old."""
    if not reason:
        return Explanation("It is starting.")
    if reason.endswith("."):  # The engine's own sentence, and not one of Slurm's codes.
        return Explanation(reason)
    why = reasons.in_words(reason)
    if not work:
        return Explanation(why)
    position = work.position if reasons.is_in_line(reason) else None
    place = f" It is number {position:,} in partition {work.queue}." if position else ""
    return Explanation(why + place, estimated_start=work.expected_at, position=position)


def _if_submitted(backend: Backend[SlurmConfig], seen: Inventory, spec: JobSpec) -> Explanation:
    facts = facts_of(seen)
    partition = facts.partition(partition_name(spec, backend.config))
    if partition and partition.state != "UP":
        return Explanation(reasons.in_words("PartitionDown"))
    if not facts.kinds:
        return Explanation("Slurm does not show what is free, so it may start at once.")
    free = {node.name: node.free for node in _nodes_for(spec, seen, facts, partition)}
    counted = {name for node in seen.nodes for name in node.total}
    needs = [{k: n for k, n in need.items() if k in counted} for need in backend.needs_of(spec)]
    if lacking := fit.shortage(needs, list(free.values())):
        sooner = smaller(Room(free), needs)
        return Explanation(f"{lacking}{_preemption(seen, facts, partition)}", sooner)
    workers, apart = needs.count(needs[0]), nodes_apart(spec, needs[0], facts, free.values())
    if apart is not None and workers > apart:
        return Explanation(f"Needs {workers} nodes, one for each worker; with room now: {apart}.")
    ahead = sum(
        work.jobs
        for work in seen.waiting or ()
        if partition
        and work.position
        and bool(work.gpus) == (GPU in needs[0])
        and partition.name in work.queue.split(",")
    )
    if not (ahead and partition):
        return Explanation()
    jobs = "1 job waits" if ahead == 1 else f"{ahead:,} jobs wait"
    return Explanation(
        f"There is room, but {jobs} in partition {partition.name}, and Slurm may keep it for them.",
        "" if spec.time_limit else "With a short `time_limit` it may be let ahead.",
    )


def _nodes_for(
    spec: JobSpec, seen: Inventory, facts: Facts, partition: Partition | None
) -> Iterator[NodeReport]:
    """Slurm powers a node up for a job that needs it."""
    hosts = set(text.hosts(partition.hosts)) if partition else {node.name for node in seen.nodes}
    types = {facts.gpu_type(task.resources.gpu_model) for task in spec.tasks() if not task.rank}
    for node in seen.nodes:
        is_up = node.state == NodeState.RUNNING and node.reported_state != RESERVED
        is_suited = spec.node_label in (None, *node.labels) and (
            None in types or types & node.gpu_models
        )
        if node.name in hosts and is_suited and (is_up or node.reported_state == POWERED_DOWN):
            yield node


def _preemption(seen: Inventory, facts: Facts, partition: Partition | None) -> str:
    busy = {work.queue for work in seen.running or ()}
    lower = [
        p for p in facts.partitions if partition and p.is_preempted and p.tier < partition.tier
    ]
    names = ", ".join(each.name for each in lower if each.name in busy)
    return f" Slurm may make room by preempting jobs in {names}." if names else ""
