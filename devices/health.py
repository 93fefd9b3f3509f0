"""What a card's readings say about it, and what has changed since the reading before."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from devices.models import STALE_AFTER, Change, Device
from devices.plugins.base import UNREAD, UNRELEASED, Card, Fault, Reading

QUIET_BELOW_PERCENT = 5
# A desktop's helpers hold a few hundred MiB as compute processes, and leave the card fit for a job.
OUTSIDE_MIB = 512
OUTSIDE_PERCENT = 50
# Some drivers count the best part of a GiB as used on an empty card.
UNEXPLAINED_MIB = 2048
ALERTS = (Change.Kind.MISSING, Change.Kind.UNHEALTHY)


def with_known_faults(card: Card, before: Device, *, is_read: bool) -> Card:
    """No reading ends a failed release, and a failed reading is no sign of recovery."""
    earlier, kinds = before.reading, {fault.kind for fault in card.reading.faults}
    known = [
        fault
        for fault in earlier.faults
        if fault.kind not in (*kinds, UNREAD) and (fault.kind == UNRELEASED or not is_read)
    ]
    # A card that has stopped answering gets no job. One whose tool never could read it may be fine.
    if unread := [fault for fault in earlier.faults if fault.kind == UNREAD]:
        did_answer = not earlier.is_blank or unread[0].unfit
    else:  # A card's readings are wiped when it goes missing.
        did_answer = not earlier.is_blank or bool(before.missing_since)
    stopped = did_answer and is_silent(card.reading)
    shown = [replace(f, unfit=stopped) if f.kind == UNREAD else f for f in card.reading.faults]
    return replace(card, reading=replace(card.reading, faults=(*shown, *known)))


def is_silent(reading: Reading) -> bool:
    return reading.is_blank and any(fault.kind == UNREAD for fault in reading.faults)


def unfit_text(faults: Iterable[Fault]) -> str:
    return " ".join(fault.text or fault.kind for fault in faults if fault.unfit)


def judge(
    card: Card,
    before: Device | None,
    now: datetime,
    user_of: Callable[[int], str],
    *,
    is_held: bool,
    is_read: bool,
) -> dict[str, Any]:
    """The fields of `Device` that follow from its readings."""
    reading = card.reading
    outside_since = quiet_since = None
    outside_users: list[str] = []
    if not (is_held or card.sliced):
        if is_occupied(reading):
            outside_since = (before and before.outside_since) or now
            outside_users = users_of(reading, user_of)
        elif before and not is_read and reading.memory_used_mib is None:
            outside_since, outside_users = before.outside_since, before.outside_users
    # A slice has no figure of its own for use, and nothing is known of a gap between readings.
    use = None if card.parent or card.sliced else reading.utilization
    if use is not None and use < QUIET_BELOW_PERCENT:
        unbroken = before and before.read_at and now - before.read_at <= STALE_AFTER
        quiet_since = (before and unbroken and before.quiet_since) or now
    return {
        "unfit": unfit_text(reading.faults),
        "read_at": before.read_at if before and is_silent(reading) else now,
        "outside_since": outside_since,
        "outside_users": outside_users,
        "quiet_since": quiet_since,
    }


def users_of(reading: Reading, user_of: Callable[[int], str]) -> list[str]:
    computing = [each for each in reading.processes or () if not each.graphics_only]
    large = [
        each for each in computing if each.memory_mib is None or each.memory_mib >= OUTSIDE_MIB
    ]
    return sorted({user_of(each.pid) for each in large or computing})


def is_occupied(reading: Reading) -> bool:
    """Whether something computes on the card. Drawing a desktop does not count."""
    processes = reading.processes or ()
    computing = [each.memory_mib for each in processes if not each.graphics_only]
    drawing = [each.memory_mib for each in processes if each.graphics_only]
    if None in computing or sum(filter(None, computing)) >= OUTSIDE_MIB:
        return True
    if computing and (reading.utilization or 0) >= OUTSIDE_PERCENT:
        return True
    # YARN lists no processes, and nor does a driver asked from inside a container.
    unexplained = (reading.memory_used_mib or 0) - sum(filter(None, drawing))
    return None not in drawing and unexplained >= UNEXPLAINED_MIB


def changes(before: Device | None, after: Device) -> list[Change]:
    return [
        Change(node_id=after.node_id, device=after, kind=kind, text=text)
        for kind, text in _differences(before or Device(), after)
    ]


def _differences(before: Device, after: Device) -> Iterator[tuple[Change.Kind, str]]:
    if bool(before.outside_since) != bool(after.outside_since):
        yield Change.Kind.OUTSIDE if after.outside_since else Change.Kind.VACATED, ""
    if after.parent_id:  # The rest befalls a whole card, and is told once.
        return
    if before.missing_since:
        yield Change.Kind.RETURNED, ""
    # By kind: a fault's text may hold a count that grows at every poll.
    old, new = ({(f.kind, f.unfit): f for f in row.reading.faults} for row in (before, after))
    for key, fault in old.items():
        if key not in new and (fault.kind, True) not in new:
            yield Change.Kind.CLEARED, fault.text
    for key, fault in new.items():
        if key not in old:
            yield Change.Kind.UNHEALTHY if fault.unfit else Change.Kind.WARNING, fault.text
