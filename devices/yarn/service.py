"""Sends requests to a Hadoop daemon, and turns each way of failing into one of our errors."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests

from devices.errors import NotFound, Refused, Unreachable

from .replies import decode

T = TypeVar("T")

TIMEOUT_SECONDS = 15.0
CONNECT_SECONDS = 3.0
JAVA_CLASSES = re.compile(r"^([\w.]+Exception: )+")
TRY_LATER = {"StandbyException", "RetriableException", "SafeModeException"}


class AlreadyExists(Refused):
    """Something is already at that path."""


REFUSALS: dict[str, type[Refused]] = {
    "NotFoundException": NotFound,
    "FileNotFoundException": NotFound,
    "FileAlreadyExistsException": AlreadyExists,
    "AlreadyBeingCreatedException": AlreadyExists,
}


class Service:
    """One kind of daemon, at one or more addresses of which at most one is active."""

    def __init__(self, name: str, urls: str | Sequence[str], user: str, timeout: float) -> None:
        self.name = name
        self.urls = [url.rstrip("/") for url in ([urls] if isinstance(urls, str) else urls)]
        self.user = user
        self.timeout = timeout

    def call(
        self,
        method: str,
        path: str,
        read: Callable[[requests.Response], T],
        query: Mapping[str, str | int] | None = None,
        *,
        accept_status: int | None = None,
        **options: Any,
    ) -> T:
        """Return what `read` makes of the first usable reply.

        `read` may raise Unreachable to pass over an address. It also gets a reply that has
        `accept_status`, which would otherwise be an error.
        """
        params = {"user.name": self.user, **(query or {})}
        problems = []
        for url in self.urls:
            who = f"The {self.name} at {urlsplit(url).netloc}"
            try:
                with send(who, method, url + path, self.timeout, params=params, **options) as reply:
                    if reply.status_code != accept_status:
                        check(who, reply)
                    result = _read(who, reply, read)
            except Unreachable as problem:
                problems.append(str(problem))
            else:
                self.urls = [url, *(other for other in self.urls if other != url)]
                return result
        raise Unreachable(" ".join(problems) or f"No address is set for the {self.name}.")

    def json(
        self,
        method: str,
        path: str,
        parse: Callable[[Any], T],
        query: Mapping[str, str | int] | None = None,
    ) -> T:
        return self.call(method, path, lambda reply: parse(decode(reply.content)), query)

    def setting(self, key: str) -> str | None:
        """A value from the daemon's configuration, or None if it is not set there."""

        def read(reply: requests.Response) -> str | None:
            return str(decode(reply.content)["property"]["value"]) if reply.ok else None

        return self.call("GET", "/conf", read, {"name": key}, accept_status=404)


def send(who: str, method: str, url: str, timeout: float, **options: Any) -> requests.Response:
    """Return the reply with its body unread. `who` begins the message of any error."""
    # Hadoop's cookie outranks `user.name`, so no session may serve two users.
    with requests.Session() as session:
        session.trust_env = False
        session.headers.update({"Accept": "application/json", "X-XSRF-Header": "gpuyard"})
        try:
            return session.request(
                method,
                url,
                timeout=(min(CONNECT_SECONDS, timeout), timeout),
                allow_redirects=False,
                stream=True,
                **options,
            )
        except requests.Timeout as error:
            raise Unreachable(f"{who} did not answer in time.") from error
        except requests.exceptions.SSLError as error:
            raise Unreachable(f"{who} has no trusted certificate, or does not use TLS.") from error
        except requests.ConnectionError as error:
            raise Unreachable(f"{who} cannot be reached.") from error
        except requests.RequestException as error:
            raise Refused(f"{url} is not a usable address.") from error


def check(who: str, reply: requests.Response) -> None:
    """Raise unless the reply reports success."""
    # A standby ResourceManager that knows of no active one sends only a Refresh header.
    if reply.status_code == 307 or "Refresh" in reply.headers:
        raise Unreachable(f"{who} is on standby.")
    if reply.status_code < 300:
        return
    exception, message = _read(who, reply, _describe_failure)
    if exception in TRY_LATER or reply.status_code >= 500:
        raise Unreachable(f"{who} cannot answer now: {message}.")
    raise REFUSALS.get(exception, Refused)(f"{who} refused: {message}.")


def _read(who: str, reply: requests.Response, read: Callable[[requests.Response], T]) -> T:
    try:
        return read(reply)
    except requests.RequestException as error:
        raise Unreachable(f"{who} broke off its answer.") from error
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Unreachable(f"{who} gave an answer that gpuyard cannot read.") from error


def _describe_failure(reply: requests.Response) -> tuple[str, str]:
    """The name of the Java exception, if there is one, and the first line of its message."""
    try:
        remote = decode(reply.content)["RemoteException"]
        exception, message = remote["exception"], remote.get("message") or ""
    except (LookupError, TypeError, ValueError):
        exception, message = "", "" if reply.text.lstrip().startswith("<") else reply.text
    first_line = JAVA_CLASSES.sub("", message.strip()).partition("\n")[0][:500].rstrip(".")
    return exception, first_line or f"HTTP {reply.status_code} {reply.reason}"
