"""Records where a cluster placed a task, and charges for each container that it granted."""

from collections import defaultdict
from datetime import UTC, datetime

from devices.models import Device, DeviceQuerySet
from devices.models.hardware import CHARGED_MODEL
from jobs.engines.base import Grant, Metered, Observation
from jobs.engines.fit import GPU
from jobs.engines.inventory import device_name
from jobs.lifecycle.task_cards import Placed
from jobs.models import Allocation, Job, Task
from jobs.usage.ledger import charging

# In place of a grant's id, on the line that makes up what the grants leave out.
SHORTFALL = "shortfall"


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def record_grants(job: Job, tasks: list[Task], observation: Observation, placed: Placed) -> None:
    """Containers that were given back unused are charged too: nobody else could have them."""
    lines = defaultdict(list)
    for line in Allocation.objects.filter(task__in=tasks) if observation.grants else ():
        lines[line.grant].append(line)
    specs = job.parsed_spec.tasks()
    for grant in observation.grants:
        task, counts = tasks[grant.task], specs[grant.task].resources.device_counts
        own = lines[grant.id] or _open(job, task, grant, counts)
        if grant.task in placed:
            _put_on_slots(task, grant, own, placed[grant.task])
        elif grant.launched:
            reported = observation.tasks[grant.task].devices
            _locate(job, task, grant, own, {name: reported.get(name) or [] for name in counts})
        if grant.released_at and any(line.ended_at is None for line in own):
            held = task.allocations.filter(grant=grant.id)
            charging.close(held, moment(grant.released_at), estimated=grant.estimated)
    if observation.metered and any(spec.resources.device_counts for spec in specs):
        _charge_shortfall(job, tasks, observation.metered, is_over=observation.phase == "ended")


def _charge_shortfall(job: Job, tasks: list[Task], metered: Metered, *, is_over: bool) -> None:
    """Where the lines fall short of the cluster's count, one more makes up the difference."""
    since, until = moment(metered.since), moment(metered.until)
    ledger = Allocation.objects.filter(task__in=tasks)
    if is_over:  # Those of grants that are no longer listed.
        charging.close(ledger, until, estimated=True)
    lines = list(ledger.defer("activity"))
    if any(line.grant == SHORTFALL for line in lines):
        ledger.filter(grant=SHORTFALL).delete()
    asked = [spec.resources.device_counts for spec in job.parsed_spec.tasks()]
    for resource, counted in metered.device_seconds.items():
        counts = [each.get(resource, 0) for each in asked]
        own = [line for line in lines if line.resource == resource and line.grant != SHORTFALL]
        spans = ((line.ended_at or until) - line.started_at for line in own)
        missing = counted - sum(max(0, span.total_seconds()) for span in spans)
        if any(counts) and missing > metered.slack_seconds * sum(counts):
            line = charging.new_allocation(job, tasks[counts.index(max(counts))], resource, since)
            line.grant, line.simulated = SHORTFALL, job.cluster.has_simulated_devices
            line.model = _only_model(Device.objects.filter(node__cluster=job.cluster), resource)
            line.ended_at, line.estimated = until, True
            line.count = missing / (metered.until - metered.since)
            line.save()


def _open(job: Job, task: Task, grant: Grant, counts: dict[str, int]) -> list[Allocation]:
    lines = []
    for resource, count in counts.items():
        model = _only_model(_devices_on(job, grant), resource)
        for _ in range(count):
            line = charging.new_allocation(job, task, resource, moment(grant.granted_at))
            line.grant, line.simulated = grant.id, job.cluster.has_simulated_devices
            line.model = model
            lines.append(line)
    return Allocation.objects.bulk_create(lines)


def _locate(
    job: Job, task: Task, grant: Grant, lines: list[Allocation], reported: dict[str, list[str]]
) -> None:
    uuids = {
        device_name(job.cluster.name, grant.node, resource, name)
        if name.isdecimal()
        else name: None
        for resource, names in reported.items()
        for name in names
    }
    _show(task, grant.node, list(uuids))
    unplaced = [line for line in lines if not line.device_id]
    placed = [line.device_id for line in lines if line.device_id]
    devices = _devices_on(job, grant).filter(uuid__in=uuids, slot=None).exclude(pk__in=placed)
    for device in devices if unplaced else ():
        for line in unplaced:
            if not line.device_id and line.resource == device.resource:
                charging.on_device(line, device).save(
                    update_fields=["device", "model", "simulated"]
                )
                break


def _put_on_slots(
    task: Task, grant: Grant, lines: list[Allocation], devices: list[Device] | None
) -> None:
    _show(task, grant.node, task.devices if devices is None else [each.uuid for each in devices])
    own = sorted((line for line in lines if line.resource == GPU), key=lambda line: line.pk)
    for line, device in zip(own, devices or (), strict=False):
        if (line.device_id, line.model) != (device.pk, device.charged_model):
            charging.on_device(line, device).save(update_fields=["device", "model", "simulated"])


def _show(task: Task, node: str, uuids: list[str]) -> None:
    if (task.node, task.devices) != (node, uuids):
        task.node, task.devices = node, uuids
        task.save(update_fields=["node", "devices"])


def _only_model(devices: DeviceQuerySet, resource: str) -> str:
    present = devices.filter(resource=resource, retired=False).order_by()
    models = present.values_list(CHARGED_MODEL, flat=True).distinct()
    return models[0] if len(models) == 1 else ""


def _devices_on(job: Job, grant: Grant) -> DeviceQuerySet:
    return Device.objects.filter(node__cluster=job.cluster, node__name=grant.node)
