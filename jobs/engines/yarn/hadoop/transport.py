"""One request to one Hadoop daemon. Each way of failing becomes one of our errors."""

import os
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, TypeVar
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter

from devices.errors import NotFound, Refused, Unreachable

from .replies import decode
from .security import MAX_SKEW_SECONDS, SKEW_ADVICE, Misconfigured, NotAProxy, Security

T = TypeVar("T")

CONNECT_SECONDS = 3.0
# Less than a daemon or a firewall lets a connection idle, or a request could meet its closing.
REUSE_SECONDS = 8
JAVA_CLASSES = re.compile(r"^([\w.]+Exception: )+")
TRY_LATER = {"StandbyException", "RetriableException", "SafeModeException"}
NOT_A_PROXY = re.compile("is not allowed to impersonate|Unauthorized connection for super-user")
UNVERIFIED = re.compile(r"certificate verify failed: (.*?)\.? \(")
UNREADABLE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class AlreadyExists(Refused):
    """Something is already at that path."""


class TokenRejected(Unreachable):
    """A new delegation token may do."""


REFUSALS: dict[str, type[Refused]] = {
    "NotFoundException": NotFound,
    "FileNotFoundException": NotFound,
    "FileAlreadyExistsException": AlreadyExists,
    "AlreadyBeingCreatedException": AlreadyExists,
}


def send(
    who: str, method: str, url: str, timeout: float, security: Security, **options: Any
) -> requests.Response:
    """Return the reply with its body unread. `who` begins the message of any error."""
    # Hadoop's cookie outranks whoever a request says it is from, so no session serves twice.
    session = requests.Session()
    session.trust_env = False
    session.headers.update({"Accept": "application/json", "X-XSRF-Header": "gpuyard"})
    for scheme in ("http://", "https://"):
        session.mount(scheme, _connections(os.getpid(), time.monotonic() // REUSE_SECONDS))
    try:
        return session.request(
            method,
            url,
            timeout=(min(CONNECT_SECONDS, timeout), timeout),
            verify=security.ca_file or True,
            allow_redirects=False,
            stream=True,
            **options,
        )
    except requests.Timeout as error:
        raise Unreachable(f"{who} did not answer in time.") from error
    except requests.exceptions.SSLError as error:
        raise _tls_problem(who, str(error)) from error
    except requests.ConnectionError as error:
        raise Unreachable(f"{who} cannot be reached.") from error
    except requests.RequestException as error:
        raise Refused(f"{url.partition('?')[0]} is not a usable address.") from error
    except OSError as error:
        raise Misconfigured("Certificate", f"{error}. Check --ca-file.") from error


@lru_cache(maxsize=1)
def _connections(process: int, period: float) -> HTTPAdapter:
    """Shared by one process's threads, for one period. They close once nothing refers to them."""
    return HTTPAdapter(pool_connections=32, pool_maxsize=64)


def check(who: str, reply: requests.Response, security: Security) -> None:
    """Raise unless the reply reports success."""
    # A standby ResourceManager that knows of no active one sends only a Refresh header.
    if reply.status_code == 307 or "Refresh" in reply.headers:
        active = urlsplit(reply.headers.get("Location", "")).netloc
        raise Unreachable(f"{who} is on standby{f' for {active}' if active else ''}.")
    if reply.status_code < 300:
        return
    exception, message = interpret(who, reply, _describe_failure)
    if exception in TRY_LATER or reply.status_code >= 500:
        raise Unreachable(f"{who} cannot answer now: {message}.")
    if "InvalidToken" in f"{exception} {message}":
        raise TokenRejected(f"{who} no longer takes the portal's delegation token.")
    if NOT_A_PROXY.search(reply.text):
        raise NotAProxy(f"{who} refused: {message}. {security.proxy_rule()}")
    if "Negotiate" in reply.headers.get("WWW-Authenticate", "") and reply.status_code == 401:
        raise _not_signed_in(who, reply, security)
    if reply.status_code == 403 and not exception and "GSSException" in reply.text:
        raise _not_signed_in(who, reply, security)
    raise REFUSALS.get(exception, Refused)(f"{who} refused: {message}.")


def interpret(who: str, reply: requests.Response, read: Callable[[requests.Response], T]) -> T:
    try:
        return read(reply)
    except requests.RequestException as error:
        raise Unreachable(f"{who} broke off its answer.") from error
    except UNREADABLE as error:
        raise Unreachable(f"{who} gave an answer that gpuyard cannot read.") from error


def clock_of(reply: requests.Response) -> float:
    """The daemon's time, to the second."""
    return parsedate_to_datetime(reply.headers["Date"][:29]).timestamp()  # It can come twice.


def _tls_problem(who: str, words: str) -> Unreachable:
    if not (unverified := UNVERIFIED.search(words)):
        return Unreachable(f"{who} broke off the connection, or does not use TLS.")
    advice = "Give the certificate of the cluster's authority as --ca-file."
    if "mismatch" in unverified[1]:
        advice = "Address the daemon by a name that is in its certificate."
    elif "expired" in unverified[1] or "not yet valid" in unverified[1]:
        advice = "Check this machine's clock, and the daemon's ssl.server.keystore.location."
    return Misconfigured("Certificate", f"{who} is not trusted: {unverified[1]}. {advice}")


def _not_signed_in(who: str, reply: requests.Response, security: Security) -> Misconfigured:
    if not security.keytab:
        return Misconfigured("Kerberos", f"{who} asks for Kerberos. Give the cluster a --keytab.")
    skew = abs(interpret(who, reply, clock_of) - time.time()) if "Date" in reply.headers else 0
    if skew > MAX_SKEW_SECONDS or "Clock skew" in reply.text:
        return Misconfigured("Clock", f"{who} has another time than the portal. {SKEW_ADVICE}")
    return Misconfigured(
        "Service principal",
        f"{who} did not accept the portal's ticket. Check that its "
        "hadoop.http.authentication.kerberos.keytab has the current key of HTTP/ and this host.",
    )


def _describe_failure(reply: requests.Response) -> tuple[str, str]:
    """The name of the Java exception, if there is one, and the first line of its message."""
    try:
        remote = decode(reply.content)["RemoteException"]
        exception, message = remote["exception"], remote.get("message") or ""
    except (LookupError, TypeError, ValueError):
        exception, message = "", "" if reply.text.lstrip().startswith("<") else reply.text
    first_line = JAVA_CLASSES.sub("", message.strip()).partition("\n")[0][:500].rstrip(".")
    return exception, first_line or f"HTTP {reply.status_code} {reply.reason}"
