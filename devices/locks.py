"""Locks between the portal's processes. The kernel lets go of one when its holder dies."""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from django.conf import settings


def _path(name: str) -> Path:
    return Path(settings.HOME, "run", "locks", name)


@contextmanager
def lock(name: str, *, wait: bool) -> Iterator[bool]:
    """Yield whether the lock was taken, which with `wait` it always is."""
    _path(name).parent.mkdir(parents=True, exist_ok=True)
    with _path(name).open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except BlockingIOError:
            held = False
        else:
            held = True
        yield held


def discard_lock(name: str) -> None:
    """Only for a lock that guards nothing any more."""
    _path(name).unlink(missing_ok=True)


@contextmanager
def turn(name: str) -> Iterator[bool]:
    """Wait for the lock, unless another caller is waiting: its turn will cover this one's news."""
    with ExitStack() as stack:
        with lock(f"{name}-next", wait=False) as is_next:
            if is_next:
                stack.enter_context(lock(name, wait=True))
        yield is_next
