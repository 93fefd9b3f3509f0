"""Feeds the local scheduler from the database, and carries out what it decides."""

from collections.abc import Iterator, Sequence

from django.db import transaction
from django.db.models import Sum
from django.utils import timezone

from devices.locks import lock
from devices.models import Cluster, Device, DeviceQuerySet, Node
from devices.states import trouble
from jobs.engines.local.scheduler import (
    Card,
    Chooser,
    Need,
    Room,
    Shortage,
    need_of,
    place,
    schedule,
)
from jobs.lifecycle import states
from jobs.lifecycle.device_access import choice_of_plugin
from jobs.lifecycle.nudges import nudge_advance
from jobs.models import Allocation, Job, State, Task
from jobs.models.job import JobQuerySet
from jobs.spec import GPU, JobSpec
from jobs.usage import ledger

BEHIND = "Behind an earlier job. Jobs on this machine start in the order they were submitted."


def local_node() -> Node:
    return Node.objects.get(cluster__engine=Cluster.Engine.LOCAL)


def whole_machine(node: Node) -> Room:
    """With the cards that are out of use for now, so that a job that needs them may wait."""
    return _room(node, node.devices.installed())


def working_machine(node: Node) -> Room:
    return _room(node, node.devices.usable())


def _room(node: Node, devices: DeviceQuerySet) -> Room:
    rows = devices.values_list("uuid", "resource", "model", "plugin", "parent__uuid")
    cards = (Card(*row[:4], parent=row[4] or "") for row in rows)
    return Room(node.cpus, node.memory_mib, tuple(cards))


def free_room(node: Node) -> Room:
    machine = working_machine(node)
    active = Job.objects.unfinished().filter(cluster=node.cluster_id)
    # Tasks have no CPUs or memory until they are placed.
    used = Task.objects.filter(attempt__job__in=active, ended_at=None).aggregate(
        cpus=Sum("cpus", default=0), memory_mib=Sum("memory_mib", default=0)
    )
    held = set(Allocation.objects.open().values_list("device__uuid", flat=True))
    return Room(
        machine.cpus - used["cpus"],
        machine.memory_mib - used["memory_mib"],
        tuple(card for card in machine.cards if card.uuid not in held),
    )


def needs_of(spec: JobSpec, machine: Room) -> list[Need]:
    return [need_of(task.resources, machine, spec.placement) for task in spec.tasks()]


def unplaced_jobs(node: Node) -> JobQuerySet:
    scheduled = Job.objects.unfinished().filter(cluster=node.cluster_id, state=State.SCHEDULED)
    return scheduled.filter(attempts__launched_at=None, attempts__ended_at=None).order_by("id")


def place_jobs() -> None:
    with lock("placement", wait=True):
        node = local_node()
        machine = whole_machine(node)
        queue = ((job.pk, needs_of(job.parsed_spec, machine)) for job in _in_batches(node))
        chooser = Chooser(node.topology, choice_of_plugin)
        working = working_machine(node)
        decisions = schedule(queue, working, free_room(node), chooser)
        for job_id, cards in decisions.starts.items():
            _grant(job_id, node, machine, cards)
        with transaction.atomic():
            waiting = unplaced_jobs(node)
            for job_id, shortage in decisions.waiting.items():
                why = shortage + _out_of_use(job_id, machine, working)
                waiting.filter(pk=job_id).exclude(waiting=why).update(waiting=why)
            if decisions.waiting:
                behind = waiting.filter(pk__gt=max(decisions.waiting))
                behind.exclude(waiting=BEHIND).update(waiting=BEHIND)


def _out_of_use(job_id: int, machine: Room, working: Room) -> str:
    """Names the devices that the job could have, if they were not kept from every job."""
    if not (kept := tuple(card for card in machine.cards if card not in working.cards)):
        return ""
    suitable = {
        card.uuid
        for need in needs_of(Job.objects.get(pk=job_id).parsed_spec, machine)
        for resource in need.device_counts
        for card in need.suitable(resource, Room(0, 0, kept))
    }
    names: dict[str, list[str]] = {}
    for device in Device.objects.filter(uuid__in=suitable).select_related("node", "parent"):
        if found := trouble(device):
            names.setdefault(found[0].label, []).append(device.label)
    return "".join(f" {state}: {', '.join(dict.fromkeys(own))}." for state, own in names.items())


def _in_batches(node: Node) -> Iterator[Job]:
    last = 0
    while batch := list(unplaced_jobs(node).filter(pk__gt=last)[:20]):
        yield from batch
        last = batch[-1].pk


def _grant(job_id: int, node: Node, machine: Room, cards: Sequence[Sequence[Card]]) -> None:
    with states.changing(job_id) as job:
        if job.state != State.SCHEDULED:  # Cancelled since the snapshot.
            return
        now = timezone.now()
        attempt = job.latest_attempt()
        needs = needs_of(job.parsed_spec, machine)
        for task, need, own in zip(attempt.tasks.all(), needs, cards, strict=True):
            task.cpus, task.memory_mib, task.node = need.cpus, need.memory_mib, node.name
            task.devices = [card.uuid for card in own]
            task.save()
            Allocation.objects.bulk_create(
                ledger.on_device(ledger.new_allocation(job, task, device.resource, now), device)
                for device in Device.objects.filter(uuid__in=task.devices)
            )
        attempt.launched_at = now
        attempt.save(update_fields=["launched_at"])
        Job.objects.filter(pk=job.pk).update(waiting="Starting.")
        nudge_advance(job)


def local_refusals(spec: JobSpec) -> Iterator[tuple[str, str]]:
    """Why this job could not run here even on an empty machine, by field."""
    for field in ("image", "queue", "node_label", "priority"):
        if getattr(spec, field):
            yield field, f"`{field}` applies only on a YARN cluster. Remove it to run here."
    machine = whole_machine(local_node())
    shortage = place(needs_of(spec, machine), machine)
    if not isinstance(shortage, Shortage):
        return
    key = {GPU: "gpus", "cpus": "cpus", "memory": "memory"}.get(shortage.resource, "devices")
    needed, available = shortage.amounts()
    several = len(spec.tasks()) > 1
    message = f"This job asks for {needed}{' in all' * several} but the machine has {available}."
    advice = f"Lower `{key}`{' or `workers`' * several}."
    if shortage.model and not shortage.available:
        key, models = "gpu_model", sorted({card.model for card in machine.matching(GPU)})
        advice = f"Its GPUs: {', '.join(models) or 'none'}."
    pairs = zip(spec.tasks(), needs_of(spec, machine), strict=True)
    task, _ = max(pairs, key=lambda pair: pair[1].amount(shortage.resource))
    yield f"{spec.resources_field(task.role)}.{key}", f"{message} {advice}"
