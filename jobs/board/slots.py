"""Each device with its holder and its state, as one viewer may see them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime

from django.contrib.auth.models import User

from devices.models import Device
from devices.states import DeviceState, idle_since, trouble
from jobs.models import Allocation, Attempt, Job, OutsideApplication, Team

UNKNOWN_USER = "(not known yet)"


@dataclass(frozen=True)
class JobName:
    pk: int
    name: str


@dataclass(frozen=True)
class Holder:
    user: str
    team: str
    since: datetime | None
    job: JobName | None = None
    application: str = ""  # Only for one that was not started here.


@dataclass(frozen=True)
class Slot:
    device: Device
    holder: Holder | None
    state: DeviceState
    why: str = ""
    since: datetime | None = None  # When it became idle, missing or used from outside.
    slices: list["Slot"] = field(default_factory=list)

    def with_slices(self) -> Iterator["Slot"]:
        yield self
        yield from self.slices


def sees_outsiders(viewer: User) -> bool:
    """Whether outside work is named. Nobody knows whose team it is; finding out is a lead's job."""
    return viewer.is_superuser or Team.objects.managed_by(viewer).exists()


def slots_of(devices: Iterable[Device], viewer: User) -> list[Slot]:
    """A slice whose card is among `devices` comes back inside that card's slot."""
    by_id = {device.pk: device for device in devices}
    ours = _holders(viewer)
    others = _outsiders({device.application for device in by_id.values()} - {""})
    slices: dict[int, list[Slot]] = {}
    slots = []
    for device in sorted(by_id.values(), key=lambda device: device.parent_id is None):
        holder = ours.get(device.pk) or others.get(device.application)
        if device.parent_id in by_id:
            device.parent = by_id[device.parent_id]
            slices.setdefault(device.parent.pk, []).append(_slot(device, holder, []))
        else:
            slots.append(_slot(device, holder, slices.get(device.pk, [])))
    return slots


def _slot(device: Device, holder: Holder | None, slices: list[Slot]) -> Slot:
    state, why = trouble(device) or (DeviceState.FREE, "")
    since = device.missing_since or device.outside_since
    if holder and state in (DeviceState.FREE, DeviceState.OUTSIDE, DeviceState.UNAVAILABLE):
        since = idle_since(device, holder.since)
        state, why = DeviceState.IDLE if since else DeviceState.ALLOCATED, ""
    elif device.sliced and state == DeviceState.FREE:
        state, why = _state_by_slices(slices)
        since = None
    elif state not in (DeviceState.MISSING, DeviceState.OUTSIDE):
        since = None
    return Slot(device, holder, state, why, since, slices)


def _state_by_slices(slices: list[Slot]) -> tuple[DeviceState, str]:
    """A sliced card is free only when all of it is."""
    if not slices:
        return DeviceState.UNAVAILABLE, "It is set up to be sliced, but has no slices."
    states = {each.state for each in slices} - {DeviceState.FREE}
    return min(states, key=list(DeviceState).index, default=DeviceState.FREE), ""


def _holders(viewer: User) -> dict[int, Holder]:
    allocations = Allocation.objects.open().exclude(device=None)
    visible = Job.objects.visible_to(viewer).unfinished().filter(pk__in=allocations.values("job"))
    jobs = {pk: JobName(pk, name) for pk, name in visible.values_list("pk", "name")}
    rows = allocations.order_by("started_at").values_list(
        "device", "user_name", "team_name", "started_at", "job"
    )
    return {device: Holder(user, team, at, jobs.get(job)) for device, user, team, at, job in rows}


def _outsiders(applications: set[str]) -> dict[str, Holder]:
    """For applications that nodes name as holders. Of our own, the ledger has the newer word."""
    if not applications:
        return {}
    ours = Attempt.objects.filter(application__in=applications).values_list("application")
    holders = {
        a: Holder(UNKNOWN_USER, "", None, None, a) for a in applications - {a for (a,) in ours}
    }
    known = OutsideApplication.objects.filter(application__in=list(holders))
    for application, user, at in known.values_list("application", "user_name", "started_at"):
        holders[application] = Holder(user, "", at, None, application)
    return holders
