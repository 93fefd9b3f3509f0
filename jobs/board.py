"""Who holds which device. Everyone may see the holder's name and team; the job only if visible."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from django.contrib.auth.models import User

from devices import yarn
from devices.models import Cluster, Device, Node
from jobs.models import Allocation, Attempt, Job, OutsideApplication, Team
from jobs.spec import GPU

UNKNOWN_USER = "(not known yet)"


@dataclass(frozen=True)
class Holder:
    user: str
    team: str
    since: datetime | None
    job: Job | None = None
    application: str = ""  # Only for one that was not started here.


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
    def unlisted_gpus(self) -> int:
        """A YARN node without the GPU plugin tells only how many it has."""
        is_listed = any(slot.device.resource == GPU for slot in self.slots)
        return 0 if is_listed else int(self.node.total.get(yarn.GPU, 0))

    @property
    def free(self) -> int:
        if self.unlisted_gpus:
            return self.node.free[yarn.GPU] if self.node.state == "running" else 0
        return sum(slot.state == "free" and slot.device.resource == GPU for slot in self.slots)


@dataclass(frozen=True)
class ClusterBoard:
    cluster: Cluster
    nodes: list[NodeBoard]
    outside: list[OutsideApplication] = field(default_factory=list)

    @property
    def gpu_count(self) -> int:
        return len(self.gpus) + sum(node.unlisted_gpus for node in self.nodes)

    @property
    def gpus(self) -> list[Slot]:
        slots = (slot for node in self.nodes for slot in node.slots)
        return [s for s in slots if s.device.resource == GPU and s.state != "missing"]

    @property
    def free_gpus(self) -> int:
        return sum(node.free for node in self.nodes)


def names_applications(viewer: User) -> bool:
    """Nobody knows whose team an outside application belongs to; finding out is a lead's work."""
    return viewer.is_superuser or Team.objects.managed_by(viewer).exists()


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
    devices = list(devices)
    outsiders = _outsiders({device.application for device in devices} - {""})
    return [Slot(d, holders.get(d.pk) or outsiders.get(d.application)) for d in devices]


def _outsiders(applications: set[str]) -> dict[str, Holder]:
    """For applications that nodes name as holders. Of our own, the ledger has the newer word."""
    if not applications:
        return {}
    ours = Attempt.objects.filter(application__in=applications).values_list("application")
    holders = {
        a: Holder(UNKNOWN_USER, "", None, None, a) for a in applications - {a for (a,) in ours}
    }
    for row in OutsideApplication.objects.filter(application__in=list(holders)):
        holders[row.application] = Holder(row.user_name, "", row.started_at, None, row.application)
    return holders


def board(viewer: User) -> list[ClusterBoard]:
    clusters = {cluster.pk: ClusterBoard(cluster, []) for cluster in Cluster.objects.all()}
    nodes = {node.pk: NodeBoard(node, []) for node in Node.objects.exclude(state="gone")}
    for entry in nodes.values():
        clusters[entry.node.cluster_id].nodes.append(entry)
    devices = Device.objects.filter(node__in=list(nodes)).select_related("node")
    # Simulated cards that were switched off are not worth an operator's attention.
    devices = devices.exclude(plugin="simulated", missing_since__isnull=False)
    for slot in slots_of(devices, viewer):
        nodes[slot.device.node_id].slots.append(slot)
    for application in OutsideApplication.objects.filter(ended_at=None, gpus__gt=0):
        clusters[application.cluster_id].outside.append(application)
    return sorted(clusters.values(), key=lambda entry: not entry.cluster.is_local)
