"""Speaks to the ApplicationMaster, from a thread of its own so that no upload delays it."""

from __future__ import annotations

import socket
import threading
import time

SILENCE_SECONDS = 30


class Heartbeat(threading.Thread):
    def __init__(self, master: str, secret: str, container: str, grace_seconds: float) -> None:
        super().__init__(daemon=True)
        host, _, port = master.rpartition(":")
        self._master, self._who = (host, int(port)), f"{secret} {container}"
        self._own_grace = grace_seconds
        self._state = "ready"
        self._wake = threading.Event()
        self.address = "none"
        self.peers: list[str] | None = None
        self.grace_seconds: float | None = None  # Set once the task should stop.
        self.answered = threading.Event()  # Set once either of those two is.

    def fail(self) -> None:
        self._state = "failed"
        self._wake.set()

    def run(self) -> None:
        heard_at = time.monotonic()
        while True:
            word, *rest = self._say() or [""]
            if word in ("wait", "go", "stop"):
                heard_at = time.monotonic()
            if word == "go":
                self.peers = rest
            elif word == "stop":
                self.grace_seconds = float(rest[0])
            elif time.monotonic() - heard_at > SILENCE_SECONDS:
                self.grace_seconds = self.grace_seconds or self._own_grace
                self.answered.set()
                return
            if self.peers is not None or self.grace_seconds is not None:
                self.answered.set()
            self._wake.wait(1 if self.answered.is_set() else 0.2)
            self._wake.clear()

    def _say(self) -> list[str]:
        try:
            with socket.create_connection(self._master, timeout=10) as master:
                master.sendall(f"{self._who} {self._state} {self.address}\n".encode())
                with master.makefile() as replies:
                    line = replies.readline()
        except OSError:
            return []
        return line.split() if line.endswith("\n") else []
