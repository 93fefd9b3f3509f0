"""A running gate, and the pipes to it. The account that it runs as could tamper with it."""

import os
import select
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress

from jobs.engines.slurm.gate.loader import GREETING
from jobs.runner.slurm import frames

MAX_FRAME_BYTES = 64 << 20
MAX_NOISE_BYTES = 1 << 20
START_SECONDS = 30
MOST_IDLE = 2  # For each account.
PASSED_ON = ("PATH", "HOME", "SSH_AUTH_SOCK", "SLURM_CONF")


class Broken(Exception):
    """The gate has gone, or is not to be understood. The message has what it last wrote."""

    def __init__(self, errors: str, exit_code: int | None, had_started: bool) -> None:
        super().__init__(errors)
        self.exit_code = exit_code  # None if it was still there.
        self.had_started = had_started


class Session:
    def __init__(self, argv: Sequence[str], stages: Sequence[bytes]) -> None:
        self.seconds: float = START_SECONDS  # How long a gate may be silent.
        self.idle_since = 0.0
        self._has_started = False
        self._received = bytearray()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env={name: os.environ[name] for name in PASSED_ON if name in os.environ},
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        os.set_blocking(self._input.fileno(), False)
        for stage in stages:
            self.send(stage)
            while GREETING not in self._received:
                if len(self._received) > MAX_NOISE_BYTES:
                    raise self._break("Its login scripts write without end.")
                self._receive_some()
            self._received.clear()
        self._has_started = True

    @property
    def is_fit(self) -> bool:
        """For another request. An idle gate writes nothing, unless its connection has ended."""
        is_recent = time.monotonic() - self.idle_since < frames.IDLE_SECONDS * 2 / 3
        return is_recent and not _is_ready(self._output.fileno(), select.POLLIN, 0)

    def send(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            self._wait(self._input.fileno(), select.POLLOUT)
            try:
                rest = rest[os.write(self._input.fileno(), rest) :]
            except BrokenPipeError:
                raise self._break() from None

    def receive(self) -> tuple[bytes, bytes]:
        kind, size = frames.HEADER.unpack(self._take(frames.HEADER.size))
        if kind not in (frames.DATA, frames.DOCUMENT) or size > MAX_FRAME_BYTES:
            raise self._break("Its answer is not a gate's, or is too long.")
        return kind, self._take(size)

    def close(self) -> None:
        """A gate under sudo cannot be signalled. It exits when its input ends."""
        for file in (self._input, self._output, self._errors):
            file.close()
        with suppress(PermissionError):
            self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)

    def _take(self, size: int) -> bytes:
        while len(self._received) < size:
            self._receive_some()
        content = bytes(self._received[:size])
        del self._received[:size]
        return content

    def _receive_some(self) -> None:
        self._wait(self._output.fileno(), select.POLLIN)
        if not (content := os.read(self._output.fileno(), frames.CHUNK_BYTES)):
            raise self._break()
        self._received += content

    def _wait(self, descriptor: int, event: int) -> None:
        if not _is_ready(descriptor, event, self.seconds):
            raise self._break(f"It did not answer within {self.seconds:g} s.")

    def _break(self, why: str = "") -> Broken:
        if not why:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
        self._errors.seek(max(0, self._errors.tell() - 2000))
        # `nologin` gives its reason on standard output.
        written = self._errors.read(2000) or (b"" if self._has_started else self._received[-200:])
        errors = written.decode(errors="replace").replace("\0", "")
        broken = Broken(why or errors, self._process.poll(), self._has_started)
        self.close()
        return broken


def _is_ready(descriptor: int, event: int, seconds: float) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, event)
    return bool(waiting.poll(seconds * 1000))


class Pool:
    """Keeps gates between requests: starting one takes a login, and asking one a millisecond."""

    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)

    def _forget(self) -> None:
        self._lock = threading.Lock()
        self._idle: dict[Hashable, list[Session]] = defaultdict(list)

    def take(self, key: Hashable) -> Session | None:
        with self._lock:
            unfit = [(own, s) for own in self._idle.values() for s in own if not s.is_fit]
            for own, session in unfit:
                own.remove(session)
            taken = self._idle[key].pop() if self._idle[key] else None
        for _, session in unfit:
            session.close()
        return taken

    def give_back(self, key: Hashable, session: Session) -> None:
        session.idle_since = time.monotonic()
        with self._lock:
            if len(self._idle[key]) < MOST_IDLE:
                return self._idle[key].append(session)
        session.close()
