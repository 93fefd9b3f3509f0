"""Writing the ledger."""

from datetime import datetime

from django.db.models import F, Value
from django.db.models.functions import Greatest

from devices.models import Device
from jobs.models import Allocation, Job, Task
from jobs.models.ledger import AllocationQuerySet


def new_allocation(job: Job, task: Task, resource: str, at: datetime) -> Allocation:
    """Unsaved, and as yet for no particular device."""
    return Allocation(
        job=job,
        task=task,
        user=job.owner,
        user_name=job.owner.username,
        team=job.team,
        team_name=job.team.name if job.team else "",
        cluster_name=job.cluster.name,
        resource=resource,
        started_at=at,
    )


def on_device(allocation: Allocation, device: Device) -> Allocation:
    allocation.device = device
    allocation.model = device.model
    allocation.count = device.share
    allocation.simulated = device.simulated
    return allocation


def close(allocations: AllocationQuerySet, at: datetime, *, estimated: bool = False) -> None:
    # A clock that was set back must not make a span negative.
    allocations.open().update(ended_at=Greatest(F("started_at"), Value(at)), estimated=estimated)
