"""The CapacityScheduler's leaf queues."""

from collections.abc import Iterator
from dataclasses import dataclass

from .replies import Json, items
from .resources import Resources, sum_partitions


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


def parse_queues(reply: Json) -> list[Queue]:
    """Empty under any other scheduler."""
    return list(_leaves(reply["scheduler"]["schedulerInfo"], "root"))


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
            used=sum_partitions(queue.get("resources"), "used"),
            pending=sum_partitions(queue.get("resources"), "pending"),
            applications=int(queue["numApplications"]),
            labels=tuple(items(queue, "nodeLabels")),
            default_priority=int(queue.get("defaultPriority", 0)),
        )
