"""Leaves a gate alone for a while after it has failed, and meanwhile repeats its error.

A login that hangs would keep every page and worker waiting. One that is refused is logged, `sudo`
mails root about it, and sshd may soon shut out the portal's whole machine.
"""

import time
from collections.abc import Hashable
from dataclasses import dataclass, replace

HUNG_SECONDS = 15
FREE_REFUSALS = 2  # Someone who has just been told the cure tries again at once.
LONGEST_SECONDS, LONGEST_FOR_A_PERSON = 60, 300
FORGOTTEN_SECONDS = 600


@dataclass(frozen=True)
class _Pause:
    kind: type[Exception]
    message: str
    since: float
    seconds: float
    refusals: int = 0


_pauses: dict[Hashable, _Pause] = {}


def keep(gate: Hashable) -> None:
    """Raises during a pause. After it, one request finds out whether the gate is back."""
    if pause := _pauses.get(gate):
        waited = time.monotonic() - pause.since
        if waited < pause.seconds:
            raise pause.kind(pause.message)
        if waited > FORGOTTEN_SECONDS:
            return end(gate)
        _pauses[gate] = replace(pause, since=time.monotonic())


def end(gate: Hashable) -> None:
    _pauses.pop(gate, None)


def after_silence(gate: Hashable, error: Exception) -> None:
    _pauses[gate] = _Pause(type(error), str(error), time.monotonic(), HUNG_SECONDS)


def after_refusal(gate: Hashable, error: Exception, *, is_a_person: bool) -> None:
    refusals = 1 + (last.refusals if (last := _pauses.get(gate)) else 0)
    longest = LONGEST_FOR_A_PERSON if is_a_person else LONGEST_SECONDS
    seconds = min(2 ** min(refusals - 1, 10), longest) if refusals > FREE_REFUSALS else 0
    _pauses[gate] = _Pause(type(error), str(error), time.monotonic(), seconds, refusals)
