"""A request's body, which the event loop receives and a thread reads."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from http import HTTPStatus
from typing import Any

from django.core.exceptions import BadRequest

from jobs.web_threads import stepping_aside
from portal.request_limits import UPLOAD_ROUTES
from portal.web import connections
from portal.web.transfers import REQUEST, TooManyTransfers, counted

# One of this size is received before Django hears of it. A larger one only as Django reads it, so
# that Django can refuse it first.
SMALL_BYTES = 64 * 1024
DISCARD_SECONDS = 30

Receive = Callable[[], Awaitable[dict[str, Any]]]


class Body:
    """`wsgi.input`. Django never asks it for more than the declared length."""

    def __init__(self, environ: dict[str, Any], receive: Receive) -> None:
        self._environ, self._receive, self._loop = environ, receive, asyncio.get_running_loop()
        self.missing = int(environ.get("CONTENT_LENGTH", 0))
        # What the client is told in place of Django's answer, which would name another cause.
        self.refusal: tuple[HTTPStatus, str] | None = None
        self._buffer = bytearray()
        self._is_cut_off = False
        self._waiting: ExitStack | None = None

    async def receive_if_small(self) -> None:
        if 0 < self.missing <= SMALL_BYTES:
            try:
                async with asyncio.timeout(connections.STALL_SECONDS):
                    await self._fill(self.missing)
            except TimeoutError:
                self._is_cut_off = True

    async def discard_rest(self) -> None:
        """Many clients read no answer until they have sent it all, and lose it if we hang up."""
        if self.missing and not self._is_cut_off:
            with suppress(TimeoutError):
                async with asyncio.timeout(DISCARD_SECONDS):
                    while (await self._receive()).get("more_body"):
                        pass

    async def _fill(self, size: int) -> None:
        while len(self._buffer) < size and self._is_coming:
            try:
                async with asyncio.timeout(connections.STALL_SECONDS):
                    message = await self._receive()
            except TimeoutError:
                message = {}
            self._is_cut_off = message.get("type") != "http.request"
            self._buffer += (block := message.get("body", b""))
            self.missing -= len(block)

    def read(self, size: int) -> bytes:
        self._wait_for(size)
        return self._take(size)

    def readline(self, size: int) -> bytes:
        while b"\n" not in self._buffer and len(self._buffer) < size and self._is_coming:
            self._wait_for(len(self._buffer) + 1)
        return self._take(min(self._buffer.find(b"\n") + 1 or size, size))

    def close(self) -> None:
        """On the thread that reads, which then has its place in the pool again."""
        if self._waiting:
            self._waiting.close()

    @property
    def _is_coming(self) -> bool:
        return bool(self.missing) and not (self._is_cut_off or self.refusal)

    def _wait_for(self, size: int) -> None:
        if len(self._buffer) >= size or not self._is_coming:
            return
        if not self._waiting:
            self._begin_waiting()
        asyncio.run_coroutine_threadsafe(self._fill(size), self._loop).result()
        if not self._is_coming:
            self.close()

    def _begin_waiting(self) -> None:
        request, self._waiting = self._environ[REQUEST], ExitStack()
        try:
            self._waiting.enter_context(counted(request and request.user.pk))
        except TooManyTransfers as error:
            self.refusal = (HTTPStatus.TOO_MANY_REQUESTS, str(error))
        else:
            self._waiting.enter_context(stepping_aside())

    def _take(self, size: int) -> bytes:
        if len(self._buffer) < size and self.missing:
            self.refusal = self.refusal or (HTTPStatus.REQUEST_TIMEOUT, "The request was cut off.")
            # The routes for uploads know what to do with a part. Others would take it for all.
            match = getattr(self._environ[REQUEST], "resolver_match", None)
            if not (match and match.url_name in UPLOAD_ROUTES):
                raise BadRequest(self.refusal[1])
        block = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return block
