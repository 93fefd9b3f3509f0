"""Who holds which device. Everyone may see the holder's name and team; the job only if visible."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from django.contrib.auth.models import User

from devices.models import Cluster, Device, Node
from jobs.models import Allocation, Job
from jobs.spec import GPU


@dataclass(frozen=True)
class Holder:
    user: str
    team: str
    since: datetime | None
    job: Job | None = None


@dataclass(frozen=True)
class Slot:
    device: Device
    holder: Holder | None

    @property
    def state(self) -> str:
        if self.device.missing_since:
            return "missing"
        if self.holder:
            return "allocated"
        return (
            "unavailable" if self.device.unusable or self.device.node.state != "running" else "free"
        )


@dataclass(frozen=True)
class NodeBoard:
    node: Node
    slots: list[Slot]

    @property
    def free(self) -> int:
        return sum(slot.state == "free" and slot.device.resource == GPU for slot in self.slots)


@dataclass(frozen=True)
class ClusterBoard:
    cluster: Cluster
    nodes: list[NodeBoard]

    @property
    def gpus(self) -> list[Slot]:
        slots = (slot for node in self.nodes for slot in node.slots)
        return [s for s in slots if s.device.resource == GPU and s.state != "missing"]

    @property
    def free_gpus(self) -> int:
        return sum(node.free for node in self.nodes)


def slots_of(devices: Iterable[Device], viewer: User) -> list[Slot]:
    allocations = Allocation.objects.open().exclude(device=None).order_by("started_at")
    visible = Job.objects.visible_to(viewer).unfinished().filter(allocations__in=allocations)
    jobs: dict[int | None, Job] = {job.pk: job for job in visible.only("name")}
    holders = {
        held.device_id: Holder(
            held.user_name, held.team_name, held.started_at, jobs.get(held.job_id)
        )
        for held in allocations
    }
    return [Slot(device, holders.get(device.pk)) for device in devices]


def board(viewer: User) -> list[ClusterBoard]:
    clusters = {cluster.pk: ClusterBoard(cluster, []) for cluster in Cluster.objects.all()}
    nodes = {node.pk: NodeBoard(node, []) for node in Node.objects.all()}
    for entry in nodes.values():
        clusters[entry.node.cluster_id].nodes.append(entry)
    devices = Device.objects.filter(node__in=list(nodes)).select_related("node")
    # Simulated cards that were switched off are not worth an operator's attention.
    devices = devices.exclude(plugin="simulated", missing_since__isnull=False)
    for slot in slots_of(devices, viewer):
        nodes[slot.device.node_id].slots.append(slot)
    return sorted(clusters.values(), key=lambda entry: not entry.cluster.is_local)
