"""Keeps a YARN cluster's nodes, queues and devices in the database in step with the cluster."""

from dataclasses import dataclass, field, replace
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from devices import yarn
from devices.errors import Refused, Unreachable
from devices.health import OUTSIDE_MIB
from devices.inventory import record_cards
from devices.models import Change, Cluster, Node, Sample
from devices.plugins.base import GPU, Card, Fault, Reading
from devices.yarn.facts import read_facts
from devices.yarn.node_devices import application_of

PLUGIN = "yarn"
# Each look makes a node run nvidia-smi, so one is asked only this often unless its use changes.
NODE_POLL = timedelta(seconds=30)
RUNTIMES = "yarn.nodemanager.runtime.linux.allowed-runtimes"


def device_name(cluster: str, host: str, resource: str, number: int | str) -> str:
    """Stands in for the UUID of a device that YARN reports none for."""
    return f"{cluster}/{host}/{resource}/{number}"


def poll_cluster(cluster: Cluster) -> list[Node]:
    """Return the nodes whose devices are due for a look."""
    row = Cluster.objects.filter(pk=cluster.pk)
    try:
        manager = cluster.resource_manager()
        reported = manager.nodes()
        facts = read_facts(manager, reported, cluster.known)
    except (Unreachable, Refused) as error:
        row.update(problem=str(error))
        return []
    now = timezone.now()
    # A NodeManager that came back on another port is listed twice; the live one comes last.
    by_host = {node.host: node for node in sorted(reported, key=lambda n: bool(n.http_address))}
    with transaction.atomic():
        if not row.update(polled_at=now, problem="", facts=facts.model_dump(mode="json")):
            return []
        known = {node.name: node for node in cluster.nodes.all()}
        for host, node in by_host.items():
            _record_node(known.get(host) or Node(cluster=cluster, name=host), node)
        cluster.nodes.exclude(name__in=by_host).exclude(state="gone").update(
            state="gone", address="", used={}, problem="YARN no longer lists this node."
        )
    due = Q(devices_asked_at=None) | Q(devices_asked_at__lt=now - NODE_POLL)
    return list(cluster.nodes.exclude(address="").filter(due))


def _record_node(node: Node, reported: yarn.Node) -> None:
    # A lost or unhealthy node reports nothing, but has the hardware that it had.
    total = dict(reported.total) if any(reported.total.values()) else node.total
    fields = {
        "state": reported.state.lower(),
        "problem": reported.health_report,
        "address": reported.http_address or "",
        "labels": list(reported.labels),
        "total": total,
        "used": dict(reported.used),
        "cpus": total.get(yarn.VCORES, 0),
        "memory_mib": total.get(yarn.MEMORY, 0),
    }
    changed = {name: value for name, value in fields.items() if getattr(node, name) != value}
    if not node.pk:
        Node.objects.create(cluster=node.cluster, name=node.name, **fields)
    elif changed:
        Node.objects.filter(pk=node.pk).update(**changed, devices_asked_at=None)
        if "state" in changed:
            text = f"YARN lists it as {fields['state']}. {reported.health_report}".strip()
            node.changes.create(kind=Change.Kind.STATE, text=text)


@dataclass(frozen=True)
class NodeReading:
    holders: dict[Card, str] = field(default_factory=dict)
    runs_docker: bool | None = None
    problem: str = ""


def poll_node(node: Node) -> None:
    record_node_devices(node, read_node(node))


def read_node(node: Node) -> NodeReading:
    manager = node.cluster.node_manager(node.address)
    try:
        return NodeReading(_read_devices(node, manager), _runs_docker(manager))
    except (Unreachable, Refused) as error:
        return NodeReading(problem=str(error))


@transaction.atomic
def record_node_devices(node: Node, reading: NodeReading) -> None:
    row, asked_at = Node.objects.filter(pk=node.pk), timezone.now()
    if reading.problem:
        row.update(devices_asked_at=asked_at, devices_problem=reading.problem)
        return
    # YARN counts a container as soon as it is granted, but picks its devices only at its launch.
    in_use = sum(n for name, n in row.get().used.items() if name not in (yarn.VCORES, yarn.MEMORY))
    if reading.holders and in_use != sum(map(bool, reading.holders.values())):
        asked_at -= NODE_POLL * 0.9
    held = {card.uuid: application for card, application in reading.holders.items() if application}
    record_cards(node, PLUGIN, list(map(_without_false_zero, reading.holders)), held)
    for uuid, earlier in node.devices.values_list("uuid", "application"):
        if held.get(uuid, "") != earlier:
            node.devices.filter(uuid=uuid).update(application=held.get(uuid, ""))
    row.update(devices_asked_at=asked_at, devices_problem="", runs_docker=reading.runs_docker)


def _without_false_zero(card: Card) -> Card:
    """Hadoop gives 0% for a card that cannot report its use, such as one in MIG mode."""
    reading = card.reading
    if reading.utilization != 0 or (reading.memory_used_mib or 0) < OUTSIDE_MIB:
        return card
    if Sample.objects.filter(device__uuid=card.uuid, utilization_sum__gt=0).exists():
        return card
    return replace(card, reading=replace(reading, utilization=None))


def _read_devices(node: Node, manager: yarn.NodeManager) -> dict[Card, str]:
    """Each device, with the application that holds it."""
    cluster, holders = node.cluster, {}
    for gpu in manager.gpus() if node.total.get(yarn.GPU) else []:
        card = Card(
            uuid=gpu.uuid or device_name(cluster.name, node.name, GPU, gpu.minor),
            model=gpu.model or "",
            index=gpu.index,
            minor=gpu.minor,
            memory_mib=gpu.memory_total_mib,
            simulated=cluster.has_simulated_devices,
            reading=Reading(gpu.utilization_percent, gpu.memory_used_mib, gpu.temperature_celsius),
        )
        holders[card] = application_of(gpu.container_id)
    for resource in node.total.keys() - {yarn.GPU, yarn.VCORES, yarn.MEMORY}:
        for device in manager.devices(resource) if node.total[resource] else []:
            text = f"Its plugin calls it unhealthy. {device.status or ''}".strip()
            fault = Fault("plugin", text, unfit=True)
            card = Card(
                uuid=device_name(cluster.name, node.name, resource, device.id),
                model=resource,
                resource=resource,
                index=device.id,
                minor=device.minor,
                simulated=cluster.has_simulated_devices,
                reading=Reading(faults=() if device.healthy else (fault,)),
            )
            holders[card] = application_of(device.container_id)
    return holders


def _runs_docker(manager: yarn.NodeManager) -> bool | None:
    try:
        runtimes = manager.setting(RUNTIMES)
    except Refused:  # Its settings are private.
        return None
    return None if runtimes is None else "docker" in runtimes.lower()
