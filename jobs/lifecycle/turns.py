"""Shares the preparing of jobs among people, so that nobody's backlog holds up a colleague."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from jobs.lifecycle.nudges import nudge_next_prepare

# Of a worker's 16 threads. The rest follow clusters and tidy, however long the downloads are.
FOR_ANYONE, FOR_A_FIRST_JOB = 8, 12

_lock = threading.Lock()
_preparing = Counter[int]()
_turned_away: dict[int, None] = {}


@contextmanager
def turn_to_prepare(owner_id: int) -> Iterator[bool]:
    """Yield whether one of this person's jobs may be prepared now. If not, it is nudged later."""
    with _lock:
        may = _preparing.total() < (FOR_ANYONE if _preparing[owner_id] else FOR_A_FIRST_JOB)
        if may:
            _preparing[owner_id] += 1
        else:
            _turned_away[owner_id] = None
    try:
        yield may
    finally:
        if may:
            with _lock:
                _preparing[owner_id] -= 1
                waiting = sorted(_turned_away, key=_preparing.__getitem__)
                _turned_away.clear()
            for owner in waiting:
                nudge_next_prepare(owner)
