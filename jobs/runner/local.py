"""The runner on the portal's own machine, where tasks talk through the attempt's folder."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any

from jobs.runner import documents, layout, trees
from jobs.runner.clock import Clock
from jobs.runner.disk_watch import DiskWatch
from jobs.runner.host import LaunchError
from jobs.runner.isolation import BUBBLEWRAP, UNCONFINED
from jobs.runner.log import MIB, free_bytes
from jobs.runner.restoring import DiskSource, Incoming, copy_tree, hand_over

HEARTBEAT_SECONDS = 5
ROOM_TO_RECORD_BYTES = 16 * MIB
RESERVE_BYTES = 4 * MIB
DID_NOT_FIT = "Its files did not fit on the portal's disk when it was due to start."


class LocalHost:
    address = "127.0.0.1"

    def __init__(self, folder: str, index: int, lock: int) -> None:
        self.folder = folder
        self.index = index
        self.launch = documents.read(os.path.join(folder, layout.LAUNCH)) or {}
        self.secrets, self.masks = documents.read_secrets(folder)
        self.confinement: dict[str, Any] | None = self.launch["confinement"]
        self.isolation = self.confinement["layer"] if self.confinement else UNCONFINED
        self.log = self._task_file(index, layout.LOG)
        self.scratch = self._task_file(index, layout.SCRATCH)
        self.work = os.path.join(folder, layout.work_folder(index))
        self.outputs = os.path.join(folder, layout.OUTPUTS)
        self.held_descriptors: tuple[int, ...] = (lock,)
        self._shm: str | None = self.launch["isolation"]["shm"]
        self._lock = lock
        self._clock = Clock()
        self._next_heartbeat = 0.0
        self._owner: int | None = self.confinement["uid"] if self.confinement else None
        self._incoming: list[Incoming] = []

    def prepare(self) -> dict[str, list[str] | None]:
        try:
            self._make_scratch()
            self._gather(self.launch["files"])
        except (trees.NoRoom, OSError) as error:
            if isinstance(error, OSError) and error.errno not in documents.NO_ROOM:
                raise
            _remove(self.scratch)
            raise LaunchError(DID_NOT_FIT, "requeued") from None
        if self._shm:
            # The outer folder keeps the machine's other users out of the inner one.
            os.makedirs(self._shm, 0o700, exist_ok=True)
            os.makedirs(inner := os.path.join(self._shm, layout.SHM), exist_ok=True)
            os.chmod(inner, 0o1777)
        return dict(self.launch["tasks"][self.index]["devices"])

    def _make_scratch(self) -> None:
        os.makedirs(home := os.path.join(self.scratch, "home"), exist_ok=True)
        if self.isolation != BUBBLEWRAP:
            os.symlink(self.launch["cache"], os.path.join(home, ".cache"))
        if self._owner is not None:
            os.chown(home, self._owner, self._owner)
        # If outputs fill the disk, giving this up leaves room to record the end.
        with open(f"{self.scratch}/reserve.bin", "wb") as reserve, contextlib.suppress(OSError):
            os.posix_fallocate(reserve.fileno(), 0, RESERVE_BYTES)

    def _gather(self, files: dict[str, Any]) -> None:
        room = trees.Room(self.scratch, files["margin_mib"], self._give_up_if_stopped)
        for name, source in files["copies"].items():
            copy_tree(source, f"{self.scratch}/{name}", room)
            if self._owner is not None:
                hand_over(f"{self.scratch}/{name}", self._owner)
        if files["work"]:
            copy_tree(files["work"], f"{self.scratch}/incoming-work", room)
        work = Incoming(self.work, f"{self.scratch}/incoming-work", room, files["mounted"])
        self._incoming = [work]

        earlier, skip = files["resume"] or self.folder, set(files["skip"])
        folders = [f"{earlier}/{name}" for name in layout.work_folders(earlier)]
        own = [path for path in folders if self._owner_of(path) == self.index]
        for path in own if files["resume"] else ():
            work.restore(DiskSource(path), is_own=True, skip=skip)
        for path in (path for path in folders if path not in own):
            work.restore(DiskSource(path), is_own=False, skip=skip)
        if self.work in own:
            work.separate_from([self.outputs, *folders[: folders.index(self.work)]])

        if self.index == 0:
            outputs = Incoming(self.outputs, f"{self.scratch}/incoming-outputs", room)
            self._incoming.append(outputs)
            if files["resume"]:
                outputs.restore(DiskSource(f"{earlier}/{layout.OUTPUTS}"), is_own=True, skip=skip)
            if files["lends"]:
                outputs.borrow(map(DiskSource, folders), skip)

    def _owner_of(self, work_folder: str) -> int:
        """A job that is resumed with fewer tasks gives the others' files to the first."""
        index = int(os.path.basename(work_folder))
        return index if index < len(self.launch["tasks"]) else 0

    def _give_up_if_stopped(self) -> None:
        if self.stop_request() is not None:
            raise LaunchError("", "stopped")

    def move_in(self) -> None:
        for incoming in self._incoming:
            incoming.move_in(self.launch["exclude"], self._owner)
        self._incoming.clear()
        folders, margin_mib = (
            [self.scratch, self.work, self.outputs],
            self.launch["files"]["margin_mib"],
        )
        self._disk_watch = DiskWatch(folders, self.launch["cache"], margin_mib)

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

    def fills_disk(self) -> str:
        return self._disk_watch.verdict()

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
