"""Makes a request on a user's behalf, under the address rule and the deadline.

This is http.client on a socket of our own, because requests resolves names by itself, reads
~/.netrc, decodes bodies, and has no timeout for a whole exchange.
"""

import socket
import ssl
import threading
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, IncompleteRead
from ipaddress import ip_address
from urllib.parse import quote, urljoin

from jobs.localization.archives import CHUNK_BYTES, LocalizationError
from jobs.localization.sources.addresses import AllowedHosts, Url, parse_url
from jobs.localization.sources.base import Rules
from jobs.localization.sources.limits import SILENCE_SECONDS, in_time, seconds_left

REDIRECTS = (301, 302, 303, 307, 308)
CONNECT_SECONDS = 15


class BrokenReply(LocalizationError):
    """The server was reached, but hung up or did not speak HTTP."""


@dataclass(frozen=True)
class Reply:
    url: Url  # After redirects.
    address: str  # What was connected to, which is the proxy if there is one.
    proxy: Url | None
    response: HTTPResponse
    rules: Rules

    def require_success(self) -> None:
        status = self.response.status
        if status == HTTPStatus.OK:
            return
        advice = "Check the address."
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            advice = "Check the address, and that its password or signature is still valid."
        elif status >= 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
            advice = "Try again later."
        phrase = next((f" {known.phrase}" for known in HTTPStatus if known == status), "")
        raise LocalizationError(f"{self.url} answered {status}{phrase}. {advice}")

    def chunks(self) -> Iterator[bytes]:
        with _explained(self.url, self.rules):
            while data := self.response.read1(CHUNK_BYTES):
                yield data
                seconds_left(self.rules, self.url)
            if self.response.length:
                raise IncompleteRead(b"")
        # Where no length was given, our own hanging up looks like the end.
        seconds_left(self.rules, self.url)


@contextmanager
def request(method: str, url: Url, rules: Rules) -> Iterator[Reply]:
    first = url
    for _ in range(rules.max_redirects + 1):
        with ExitStack() as stack:
            with _explained(url, rules):
                reply = _exchange(method, url, rules, stack)
            location = reply.response.getheader("Location")
            if reply.response.status not in REDIRECTS or not location:
                yield reply
                return
        url = _redirected(url, location)
    raise LocalizationError(
        f"{first} redirects more than {rules.max_redirects} times. Use the final address."
    )


def _redirected(url: Url, location: str) -> Url:
    # http.client reads headers as Latin-1, so this gives back the bytes that were sent.
    location = quote(location, safe="%/?#:@!$&'()*+,;=[]", encoding="latin-1")
    try:
        new = parse_url(urljoin(url.origin + url.target, location))
    except (LocalizationError, ValueError):
        raise LocalizationError(
            f"{url} redirects to something that is not an HTTP address. Check the address."
        ) from None
    if (url.scheme, new.scheme) == ("https", "http"):
        raise LocalizationError(
            f"{url} redirects to {new}, which is not encrypted. Use that address if you trust it."
        )
    upgraded = new.host == url.host and (url.port, new.port, new.scheme) == (80, 443, "https")
    if (new.origin == url.origin or upgraded) and not new.authorization:
        return replace(new, authorization=url.authorization)
    return new


def _exchange(method: str, url: Url, rules: Rules, stack: ExitStack) -> Reply:
    allowed = AllowedHosts(rules.allowed_hosts)
    # A proxy resolves names out of our sight, so it is only for hosts that the admin trusts.
    proxy = _proxy_for(url) if allowed.lists(url.host, url.port) else None
    addresses = _resolve(proxy or url, rules)
    if not proxy:
        addresses = [each for each in addresses if allowed.permits(url, ip_address(each))]
    if not addresses:
        raise LocalizationError(
            f"{url.authority} is a private or local address, which jobs may not download from. "
            "An admin can allow it in GPUYARD_DOWNLOAD_HOSTS."
        )
    sock = stack.enter_context(_connect(addresses, proxy or url, rules))
    address = sock.getpeername()[0]
    stack.enter_context(_hanging_up_after(seconds_left(rules, url), sock))

    target = url.target
    headers = {"Host": url.authority, "User-Agent": "gpuyard", "Accept": "*/*"}
    if url.authorization:
        headers["Authorization"] = url.authorization
    if url.scheme == "https":
        if proxy:
            _tunnel(sock, url, proxy)
        tls = ssl.create_default_context()
        sock = stack.enter_context(tls.wrap_socket(sock, server_hostname=url.host))
    elif proxy:
        target = url.origin + target
        headers |= _proxy_headers(proxy)
    response = stack.enter_context(_send(sock, method, target, headers))
    seconds_left(rules, url)  # Headers that we cut short look complete.
    return Reply(url, address, proxy, response, rules)


def _send(sock: socket.socket, method: str, target: str, headers: dict[str, str]) -> HTTPResponse:
    connection = HTTPConnection("")
    connection.auto_open = False
    connection.sock = sock
    connection.request(method, target, headers=headers)  # Adds Accept-Encoding: identity.
    response = HTTPResponse(sock, method=method)
    try:
        response.begin()
    except BaseException:
        response.close()
        raise
    return response


def _proxy_for(url: Url) -> Url | None:
    setting = urllib.request.getproxies().get(url.scheme)
    if not setting or urllib.request.proxy_bypass(url.authority):
        return None
    proxy = parse_url(setting if "://" in setting else f"http://{setting}")
    if proxy.scheme != "http":
        raise LocalizationError(f"An admin must set {url.scheme}_proxy to an http:// address.")
    return proxy


def _proxy_headers(proxy: Url) -> dict[str, str]:
    return {"Proxy-Authorization": proxy.authorization} if proxy.authorization else {}


def _tunnel(sock: socket.socket, url: Url, proxy: Url) -> None:
    target = f"[{url.host}]:{url.port}" if ":" in url.host else f"{url.host}:{url.port}"
    with _send(sock, "CONNECT", target, {"Host": target, **_proxy_headers(proxy)}) as response:
        if response.status != HTTPStatus.OK:
            raise LocalizationError(
                f"The portal's proxy answered {response.status} for {target}. Tell an admin."
            )


def _resolve(url: Url, rules: Rules) -> list[str]:
    look_up = partial(socket.getaddrinfo, url.host, url.port, type=socket.SOCK_STREAM)
    return [str(record[4][0]) for record in in_time(look_up, rules, url)]


def _connect(addresses: list[str], url: Url, rules: Rules) -> socket.socket:
    for address in addresses:
        wait = min(CONNECT_SECONDS, seconds_left(rules, url))
        try:
            sock = socket.create_connection((address, url.port), wait)
        except OSError as error:
            failure = error
        else:
            sock.settimeout(SILENCE_SECONDS)
            return sock
    seconds_left(rules, url)
    raise LocalizationError(
        f"The portal cannot connect to {url.authority} ({failure.strerror or 'timed out'}). "
        "Check the address, or try again later."
    )


@contextmanager
def _hanging_up_after(seconds: float, sock: socket.socket) -> Iterator[None]:
    """A socket's timeout starts again with each byte, so it would never stop a drip."""
    with closing(sock.dup()) as twin:  # TLS takes the original over.

        def hang_up() -> None:
            with suppress(OSError):
                twin.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, hang_up)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()


@contextmanager
def _explained(url: Url, rules: Rules) -> Iterator[None]:
    try:
        yield
    except (OSError, HTTPException, ValueError) as error:
        seconds_left(rules, url)
        raise _explain(error, url) from None


def _explain(error: Exception, url: Url) -> LocalizationError:
    match error:
        case socket.gaierror():
            return LocalizationError(f"The host {url.host} was not found. Check its spelling.")
        case ssl.SSLCertVerificationError():
            return LocalizationError(
                f"The certificate of {url.authority} is not trusted ({error.verify_message}). "
                "An admin can add its authority to the portal's machine."
            )
        case ssl.SSLError():
            return LocalizationError(
                f"The TLS connection to {url.authority} failed ({error.reason}). "
                "Check the port, or try again."
            )
        case TimeoutError():
            return LocalizationError(f"{url.authority} stopped answering. Try again later.")
        case IncompleteRead() | OSError():
            return BrokenReply(f"The download of {url} was cut off. Try again.")
    return BrokenReply(f"{url.authority} did not answer in HTTP. Check the scheme and the port.")
