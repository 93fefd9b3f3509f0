"""The threads that answer requests, and how one makes room for others while it waits."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from queue import SimpleQueue
from typing import TypeVar

from django.db import connection

Result = TypeVar("Result")
# An event stands for a thread that wants its place back.
Turn = Callable[[], None] | threading.Event
Inbox = SimpleQueue[tuple[str, Turn]]

_this_thread = threading.local()


class Pool:
    """A fixed number of places, each with at most one thread and one database connection.

    Callers take turns, and each gets only a share of the places, so that neither a burst from one
    nor its requests that hang can shut out the others.
    """

    def __init__(self, places: int, share: int) -> None:
        self._vacant, self._share = places, share
        self._idle: list[Inbox] = []
        self._waiting: dict[str, deque[Turn]] = {}  # In the order in which they will be served.
        self._running: Counter[str] = Counter()
        self._lock = threading.Lock()

    def submit(self, work: Callable[[], Result], caller: str) -> Future[Result]:
        future: Future[Result] = Future()
        with self._lock:
            self._waiting.setdefault(caller, deque()).append(partial(_run, work, future))
            self._hand_out()
        return future

    def leave(self, caller: str) -> None:
        with self._lock:
            self._vacant += 1
            self._ended(caller)

    def rejoin(self, caller: str) -> None:
        has_place = threading.Event()
        with self._lock:
            self._waiting.setdefault(caller, deque()).appendleft(has_place)
            self._hand_out()
        has_place.wait()

    def _ended(self, caller: str) -> None:
        self._running[caller] -= 1
        if not self._running[caller]:
            del self._running[caller]
        self._hand_out()

    def _hand_out(self) -> None:
        while self._idle or self._vacant:
            caller = next((c for c in self._waiting if self._running[c] < self._share), None)
            if caller is None or not self._place(caller, self._waiting[caller][0]):
                return
            self._running[caller] += 1
            (line := self._waiting.pop(caller)).popleft()
            if line:
                self._waiting[caller] = line

    def _place(self, caller: str, turn: Turn) -> bool:
        if isinstance(turn, threading.Event) and self._vacant:
            self._vacant -= 1
            turn.set()
            return True
        if not self._idle:
            inbox: Inbox = SimpleQueue()
            try:
                threading.Thread(target=self._serve, args=[inbox], daemon=True).start()
            except RuntimeError:  # The system allows no more threads. One of ours will come free.
                return False
            self._vacant -= 1
            self._idle.append(inbox)
        self._idle.pop().put((caller, turn))
        return True

    def _serve(self, inbox: Inbox) -> None:
        while True:
            caller, turn = inbox.get()
            if isinstance(turn, threading.Event):
                try:
                    return connection.close()
                finally:
                    turn.set()
            _this_thread.place = self, caller
            turn()
            del turn  # Or an idle thread would keep its last response in memory.
            with self._lock:
                self._idle.append(inbox)
                self._ended(caller)


def _run(work: Callable[[], Result], future: Future[Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)


@contextmanager
def stepping_aside() -> Iterator[None]:
    """For a long wait within a request: give up the thread's place and its database connection.

    Getting a place back may take a while, so whoever waits for a lock that the caller holds has
    to step aside too. Within a transaction, or outside the web server, this does nothing.
    """
    place: tuple[Pool, str] | None = getattr(_this_thread, "place", None)
    if place is None or connection.in_atomic_block:
        yield
        return
    pool, caller = place
    connection.close()
    pool.leave(caller)
    _this_thread.place = None
    try:
        yield
    finally:
        pool.rejoin(caller)
        _this_thread.place = place
