"""An attempt's folder in HDFS. The newest part of a running task's log is still on its node."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property

from devices.errors import NotFound, Refused, Unreachable
from jobs.engines.yarn.appmaster.status import STATUS_NAME, Status, parse_status
from jobs.engines.yarn.connection import Connection
from jobs.engines.yarn.hadoop import FileStatus, NodeManager
from jobs.runner import layout
from jobs.runner.store import Item
from jobs.runner.yarn.stored import LINK_SUFFIX, real_path, stored_path

LOG_PATH = re.compile(rf"tasks/(\d+)/{layout.LOG}")
NODE_TIMEOUT_SECONDS = 3
CHUNK_BYTES = 4 << 20
MAX_STATUS_BYTES = 64 << 20


class HdfsStore:
    def __init__(
        self, connection: Connection, folder: str, is_node: Callable[[str], bool] | None = None
    ) -> None:
        """`is_node` vouches for the addresses in the status, which the job's user can rewrite."""
        self._connection, self._folder, self._is_node = connection, folder, is_node

    @cached_property
    def status(self) -> Status | None:
        """As it was when first asked for. None until the ApplicationMaster has written one."""
        try:
            path = self._stored(STATUS_NAME)
            return parse_status(self._connection.hdfs.read(path, length=MAX_STATUS_BYTES))
        except (NotFound, ValueError):
            return None

    def file(self, path: str) -> Item:
        if live := self._live_log(path):
            with suppress(Refused, Unreachable):
                return Item(path, live[0].log_size(live[1], layout.LOG))
        file = self._connection.hdfs.status(self._stored(path))
        if file.is_directory:
            raise NotFound(f"There is no file {path}.")
        return _item(path, file)

    def read(self, path: str, offset: int = 0, length: int | None = None) -> Iterator[bytes]:
        live = self._live_log(path)
        if not live or length is None:
            yield from self._saved(path, offset, length)
            return
        end = offset + length
        with suppress(Refused, Unreachable):
            while offset < end:
                limit = min(end - offset, CHUNK_BYTES)
                if not (data := live[0].read_log(live[1], layout.LOG, offset, limit).data):
                    break
                offset += len(data)
                yield data
        # The node forgets a log when the application ends; by then HDFS has all of it.
        if offset < end:
            yield from self._saved(path, offset, end - offset)

    def children(self, path: str) -> list[Item]:
        files = self._connection.hdfs.list(stored := self._stored(path))
        if files and files[0].path == stored:  # HDFS lists a file as its own child.
            raise NotFound(f"There is no folder {path}.")
        return [_item(real_path(f.name), f) for f in files if not f.name.endswith(LINK_SUFFIX)]

    def disk_use(self, paths: list[str]) -> int:
        return sum(self._connection.hdfs.size_of(self._stored(path)) for path in paths)

    def delete(self, path: str) -> None:
        for suffix in (LINK_SUFFIX, ""):
            self._connection.hdfs.delete(self._stored(path) + suffix, recursive=True)

    def _saved(self, path: str, offset: int, length: int | None) -> Iterator[bytes]:
        return self._connection.hdfs.stream(self._stored(path), offset, length)

    def _live_log(self, path: str) -> tuple[NodeManager, str] | None:
        if not (self._is_node and (log := LOG_PATH.fullmatch(path)) and self.status):
            return None
        for container in self.status.containers:
            is_live = container.launched_at and not container.released_at
            if container.task == int(log[1]) and is_live and self._is_node(container.node_http):
                node = self._connection.node(container.node_http, NODE_TIMEOUT_SECONDS)
                return node, container.id
        return None

    def _stored(self, path: str) -> str:
        return f"{self._connection.path(self._folder)}/{stored_path(path)}"


def _item(path: str, file: FileStatus) -> Item:
    is_program = bool(file.permission & 0o100)
    return Item(path, file.size, file.is_directory, file.modified_ms / 1000, is_program)
