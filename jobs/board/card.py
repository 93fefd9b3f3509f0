"""What one viewer may learn of a card beyond its slot: its processes and its past holders."""

from dataclasses import dataclass, replace
from datetime import datetime

from django.contrib.auth.models import User

from devices.models import Device
from devices.plugins.base import Process
from jobs.board.slots import Holder, JobName, Slot, sees_outsiders
from jobs.models import Allocation, Job, Source, State
from jobs.usage.ledger.watched_use import KEYS

PAGE = 25


@dataclass(frozen=True)
class Hold:
    pk: int
    holder: Holder | None  # None for a past holder whose usage the viewer may not see.
    started_at: datetime
    ended_at: datetime | None
    outcome: str
    on_slice: bool


def holds_of(device: Device, viewer: User, before: int | None = None) -> tuple[list[Hold], bool]:
    """A page of the ledger, newest first, and whether there is more."""
    found = Allocation.objects.filter(device__in=[device, *device.slices.all()]).order_by("-id")
    lines = list((found.filter(pk__lt=before) if before else found)[: PAGE + 1])
    ids = [line.pk for line in lines]
    shared = Allocation.objects.visible_to(viewer).filter(pk__in=ids)
    visible = set(shared.values_list("pk", flat=True))
    jobs = Job.objects.visible_to(viewer).filter(pk__in=[line.job_id for line in lines])
    names: dict[int | None, JobName] = {
        pk: JobName(pk, n) for pk, n in jobs.values_list("pk", "name")
    }
    holds = []
    for line in lines[:PAGE]:
        job, is_outside = names.get(line.job_id), line.source == Source.OUTSIDE
        holder = None
        is_watched = line.key.startswith(KEYS)
        is_current = not line.ended_at or (is_watched and line.outcome == State.RUNNING)
        if line.pk in visible or (is_current and not is_outside):
            work = "Used from outside" if is_outside else line.application
            work = line.job_name if is_watched and line.pk in visible else work
            holder = Holder(line.user_name, line.team_name, line.started_at, job, work)
        outcome, on_slice = line.outcome if job else "", line.device_id != device.pk
        holds.append(Hold(line.pk, holder, line.started_at, line.ended_at, outcome, on_slice))
    return holds, len(lines) > PAGE


def processes_of(slot: Slot, viewer: User) -> list[Process] | None:
    """A process's name can give away as much as its job's, so it is blanked for the same people."""
    processes = slot.device.reading.processes
    if processes is None:
        return None
    is_named = viewer.is_superuser or _is_viewers(slot)
    is_named = is_named or bool(slot.device.outside_since and sees_outsiders(viewer))
    is_named = is_named or bool(slot.holder and all(each.is_shared for each in slot.holders))
    return [
        each if is_named or each.graphics_only else replace(each, name="") for each in processes
    ]


def _is_viewers(slot: Slot) -> bool:
    holder, read_at = slot.holder, slot.device.read_at
    # A reading from before the job began shows the last holder's processes.
    return bool(holder and holder.job and holder.since and read_at and read_at >= holder.since)
