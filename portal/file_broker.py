"""A broker made of files, for machines that have no redis-server.

Kombu's own file-system transport lets a worker read a message that is still being written.
This one publishes and claims by rename, so a message is seen whole, and by one worker.
"""

import os
import time
import uuid
from pathlib import Path
from queue import Empty
from typing import Any

from kombu.transport import virtual
from kombu.utils.json import dumps, loads


class Channel(virtual.Channel):
    def _folder(self, name: str) -> Path:
        client: Any = self.connection.client
        folder = Path(client.transport_options["folder"], name)
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def _put(self, queue: str, message: Any, **kwargs: Any) -> None:
        draft = self._folder(".drafts") / f"{time.time_ns()}-{uuid.uuid4().hex}"
        draft.write_text(dumps(message))
        draft.rename(self._folder(queue) / draft.name)

    def _get(self, queue: str, timeout: float | None = None) -> Any:
        folder = self._folder(queue)
        for name in sorted(os.listdir(folder)):
            try:
                claimed = (folder / name).rename(self._folder(".drafts") / name)
            except FileNotFoundError:
                continue
            text = claimed.read_text()
            claimed.unlink()
            if text:  # A power cut can leave an empty file.
                return loads(text)
        raise Empty

    def _size(self, queue: str) -> int:
        return len(os.listdir(self._folder(queue)))


class Transport(virtual.Transport):
    Channel = Channel
    driver_type = driver_name = "filesystem"
