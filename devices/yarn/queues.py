"""The CapacityScheduler's leaf queues."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from .replies import Json, items
from .resources import MEMORY, Resources, parse_resources, sum_partitions

NO_LABEL = "<DEFAULT_PARTITION>"


@dataclass(frozen=True)
class Queue:
    name: str
    path: str
    """Such as `root.default`, which is how Hadoop 3.4 names an application's queue."""
    state: str
    capacity_percent: float
    """Of the cluster's unlabelled nodes, as is `max_capacity_percent`."""
    max_capacity_percent: float
    used: Resources
    pending: Resources
    applications: int
    labels: tuple[str, ...]
    """The node labels that it may use; `*` means any."""
    default_priority: int
    default_label: str = ""
    is_fifo: bool = True
    headroom: dict[str, Resources] = field(default_factory=dict)
    """By node label: what it may still take. Its reservations count as taken."""
    master_headroom_mib: int | None = None
    """How much more its ApplicationMasters may take. None if nothing limits the next one."""


def parse_queues(reply: Json) -> list[Queue]:
    """Empty under any other scheduler."""
    leaves = _leaves(reply["scheduler"]["schedulerInfo"], "root")
    return sorted(leaves, key=lambda queue: queue.path)  # Hadoop's order changes with their use.


def _leaves(parent: Json, parent_path: str) -> Iterator[Queue]:
    for queue in items(parent, "queues", "queue"):
        path = queue.get("queuePath") or f"{parent_path}.{queue['queueName']}"
        if queue.get("type") != "capacitySchedulerLeafQueueInfo":
            yield from _leaves(queue, path)
            continue
        yield Queue(
            name=queue["queueName"],
            path=path,
            state=queue["state"],
            capacity_percent=round(float(queue["absoluteCapacity"]), 3),
            max_capacity_percent=round(float(queue["absoluteMaxCapacity"]), 3),
            used=_held(queue.get("resources")),
            pending=sum_partitions(queue.get("resources"), "pending"),
            applications=int(queue["numApplications"]),
            labels=tuple(items(queue, "nodeLabels")),
            default_priority=int(queue.get("defaultPriority", 0)),
            default_label=queue.get("defaultNodeLabelExpression", "").replace(NO_LABEL, ""),
            is_fifo=queue.get("orderingPolicyInfo", "fifo").startswith("fifo"),
            headroom=_headroom(queue),
            master_headroom_mib=_master_headroom(queue),
        )


def _held(usage: Json | None) -> Resources:
    """Hadoop counts what is reserved as used."""
    used, reserved = sum_partitions(usage, "used"), sum_partitions(usage, "reserved")
    return {name: amount - reserved.get(name, 0) for name, amount in used.items()}


def _headroom(queue: Json) -> dict[str, Resources]:
    usages = items(queue, "resources", "resourceUsagesByPartition")
    used = {each["partitionName"]: parse_resources(each.get("used")) for each in usages}
    return {
        each["partitionName"]: {
            name: max(0, amount - used.get(each["partitionName"], {}).get(name, 0))
            for name, amount in most.items()
        }
        for each in items(queue, "capacities", "queueCapacitiesByPartition")
        if (most := parse_resources(each.get("effectiveMaxResource")))
    }


def _master_headroom(queue: Json) -> int | None:
    limit = parse_resources(queue.get("AMResourceLimit")).get(MEMORY)
    used = parse_resources(queue.get("usedAMResource")).get(MEMORY)
    # A queue's first application always starts.
    return limit - used if used and limit is not None else None
