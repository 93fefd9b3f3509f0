"""The runner on the portal's own machine, where tasks talk through the attempt's folder."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from jobs.runner import documents, layout

HEARTBEAT_SECONDS = 5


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
        self.outputs = os.path.join(folder, layout.OUTPUTS)
        self.held_descriptors: tuple[int, ...] = (lock,)
        self._shm: str | None = self.launch["isolation"]["shm"]
        self._lock = lock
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
            os.utime(self._lock)
            self._next_heartbeat = time.monotonic() + HEARTBEAT_SECONDS
        marker = documents.read(os.path.join(self.folder, layout.STOP))
        if marker:
            return float(marker["grace_seconds"])
        if self.launch["tasks"][self.index]["background"] and self._foreground_has_ended():
            return float(self.launch["grace_seconds"])
        return None

    def report_failure(self) -> None:
        # On a full disk this task must still end; the portal then stops the others.
        with contextlib.suppress(OSError):
            documents.write_once(
                os.path.join(self.folder, layout.STOP),
                {"grace_seconds": self.launch["grace_seconds"], "requested_at": time.time()},
            )

    def report_start(self, document: dict[str, Any]) -> None:
        documents.write_once(self._task_file(self.index, layout.STARTED), document)

    def report_result(self, document: dict[str, Any]) -> None:
        documents.write_once(self._task_file(self.index, layout.RESULT), document)
        tasks = range(len(self.launch["tasks"]))
        if self._shm and all(os.path.exists(self._task_file(n, layout.RESULT)) for n in tasks):
            import shutil

            # The memory comes free even if the portal is down. It removes whatever this leaves.
            with contextlib.suppress(RecursionError):
                shutil.rmtree(self._shm, ignore_errors=True)

    def _foreground_has_ended(self) -> bool:
        return all(
            task["background"] or os.path.exists(self._task_file(index, layout.RESULT))
            for index, task in enumerate(self.launch["tasks"])
        )

    def _task_file(self, index: int, name: str) -> str:
        return os.path.join(self.folder, layout.task_file(index, name))
