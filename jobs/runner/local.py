"""The runner on the portal's own machine, where tasks talk through the attempt's folder."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from jobs.runner import documents, layout
from jobs.runner.clock import Clock
from jobs.runner.log import MIB, free_bytes

HEARTBEAT_SECONDS = 5
ROOM_TO_RECORD_BYTES = 16 * MIB


class LocalHost:
    address = "127.0.0.1"

    def __init__(self, folder: str, index: int, lock: int) -> None:
        self.folder = folder
        self.index = index
        self.launch = documents.read(os.path.join(folder, layout.LAUNCH)) or {}
        self.secrets = documents.read_secrets(folder)
        self.confinement: dict[str, Any] | None = self.launch["confinement"]
        self.isolation = "bubblewrap" if self.confinement else "unconfined"
        self.log = self._task_file(index, layout.LOG)
        self.scratch = self._task_file(index, layout.SCRATCH)
        self.work = os.path.join(self.scratch, "work")
        self.outputs = os.path.join(folder, layout.OUTPUTS)
        self.held_descriptors: tuple[int, ...] = (lock,)
        self._shm: str | None = self.launch["isolation"]["shm"]
        self._lock = lock
        self._clock = Clock()
        self._next_heartbeat = 0.0

    def prepare(self) -> dict[str, list[str] | None]:
        if not self.confinement:
            os.symlink(self.launch["cache"], os.path.join(self.scratch, "home", ".cache"))
        if self._shm:
            # The outer folder keeps the machine's other users out of the inner one.
            os.makedirs(self._shm, 0o700, exist_ok=True)
            os.makedirs(inner := os.path.join(self._shm, layout.SHM), exist_ok=True)
            os.chmod(inner, 0o1777)
        return dict(self.launch["tasks"][self.index]["devices"])

    def meet(self, address: str) -> list[str] | None:
        documents.write_once(self._task_file(self.index, layout.READY), {"address": address})
        addresses: list[str] = []
        while self.stop_request() is None:
            if len(addresses) == len(self.launch["tasks"]):
                return addresses
            ready = documents.read(self._task_file(len(addresses), layout.READY))
            if ready:
                addresses.append(ready["address"])
            else:
                time.sleep(0.01)
        return None

    def stop_request(self) -> float | None:
        if time.monotonic() >= self._next_heartbeat:
            # If the machine goes down, this is the last moment the task is charged for.
            with contextlib.suppress(OSError):  # Where files are copied on write, this takes room.
                os.utime(self._lock, (self._clock.now(),) * 2)
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        if (
            grace := documents.requested_grace(self.folder, self.launch["grace_seconds"])
        ) is not None:
            return grace
        if self.launch["tasks"][self.index]["background"] and self._foreground_has_ended():
            return float(self.launch["grace_seconds"])
        return None

    def report_failure(self) -> None:
        with contextlib.suppress(OSError):  # This task must still end; the portal stops the others.
            documents.request_stop(self.folder, self.launch["grace_seconds"])

    def report_start(self, document: dict[str, Any]) -> None:
        documents.write_once(self._task_file(self.index, layout.STARTED), document)

    def report_result(self, document: dict[str, Any]) -> None:
        # The portal would remove it only after recording the end, for which it needs room.
        if free_bytes(self.folder) < ROOM_TO_RECORD_BYTES:
            _remove(self.scratch)
        # Without its result, a task that has done its work would count as lost, and run again.
        while not self._try_to_store(document):
            _remove(self.scratch)
            time.sleep(1)
        tasks = range(len(self.launch["tasks"]))
        if self._shm and all(os.path.exists(self._task_file(n, layout.RESULT)) for n in tasks):
            _remove(self._shm)  # So that the memory comes free even if the portal is down.

    def _try_to_store(self, result: dict[str, Any]) -> bool:
        try:
            documents.write_once(self._task_file(self.index, layout.RESULT), result)
        except OSError as error:
            if error.errno not in documents.NO_ROOM:
                raise
            return False
        return True

    def _foreground_has_ended(self) -> bool:
        return all(
            task["background"] or os.path.exists(self._task_file(index, layout.RESULT))
            for index, task in enumerate(self.launch["tasks"])
        )

    def _task_file(self, index: int, name: str) -> str:
        return os.path.join(self.folder, layout.task_file(index, name))


def _remove(folder: str) -> None:
    """The portal removes whatever this leaves."""
    import shutil

    with contextlib.suppress(RecursionError):
        shutil.rmtree(folder, ignore_errors=True)
