"""Gets one page from an address that an admin gave, within a time and a size.

It connects directly. A proxy in the portal's environment is its way to the internet: that seldom
leads to a cluster, and would be shown any password.
"""

import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from http.client import HTTPException
from urllib.parse import urljoin

from urllib3 import exceptions
from urllib3.connection import HTTPConnection, HTTPSConnection

from devices.errors import Refused, Unreachable
from jobs.engines.runs import TooWide
from jobs.engines.sources import urls
from jobs.localization.sources.addresses import Url
from jobs.localization.sources.web import hanging_up_after

MOST_REDIRECTS = 3
CHUNK_BYTES = 2**16


@dataclass(frozen=True)
class Page:
    status: int
    body: bytes

    @property
    def said(self) -> str:
        phrase = next((f" {known.phrase}" for known in HTTPStatus if known == self.status), "")
        return f"{self.status}{phrase}"


@dataclass(frozen=True)
class Client:
    seconds: float
    most_mib: int  # Once unpacked.
    ca_file: str = ""
    headers: Mapping[str, bytes] = field(default_factory=dict, repr=False)

    def get(self, url: Url) -> Page:
        deadline = time.monotonic() + self.seconds
        try:
            for _ in range(MOST_REDIRECTS + 1):
                if isinstance(answer := self._exchange(url, deadline), Page):
                    return answer
                url = _redirected(url, answer)
        except (OSError, HTTPException, exceptions.HTTPError, ValueError) as error:
            is_late = time.monotonic() >= deadline
            why = f"did not answer in {self.seconds:g} s." if is_late else _explain(error)
            raise Unreachable(f"{url.origin} {why}") from None
        raise Refused(f"{url.origin} redirects in a circle.")

    def _exchange(self, url: Url, deadline: float) -> Page | str:
        """The page, or where it has moved to."""

        def left() -> float:
            if (seconds := deadline - time.monotonic()) <= 0:
                raise TimeoutError
            return seconds

        connection = HTTPConnection(url.host, url.port, timeout=left())
        if url.scheme == "https":
            tls = self._tls()
            connection = HTTPSConnection(url.host, url.port, timeout=left(), ssl_context=tls)
        with closing(connection):
            connection.connect()
            with hanging_up_after(left(), connection.sock):
                headers = {"User-Agent": "gpuyard", "Accept-Encoding": "gzip"}
                headers |= {name: value.decode("latin-1") for name, value in self.headers.items()}
                connection.request("GET", url.target, headers=headers, preload_content=False)
                with connection.getresponse() as response:
                    if location := response.get_redirect_location():
                        return location
                    body = bytearray()
                    for chunk in response.stream(CHUNK_BYTES, decode_content=True):
                        body += chunk
                        if len(body) > self.most_mib << 20:
                            raise TooWide(f"{url.origin} sent more than {self.most_mib} MiB.")
                    left()  # Where no length was given, our own hanging up looks like the end.
                    return Page(response.status, bytes(body))

    def _tls(self) -> ssl.SSLContext:
        try:
            return ssl.create_default_context(cafile=self.ca_file) if self.ca_file else _usual_tls()
        except OSError as error:
            why = "It has none in PEM form" if isinstance(error, ssl.SSLError) else error.strerror
            raise Refused(f"No certificate can be read from {self.ca_file}: {why}.") from None


@cache  # Loading the system's authorities takes longer than a scrape.
def _usual_tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _redirected(url: Url, location: str) -> Url:
    new = urls.parsed(urljoin(url.origin + url.target, location))
    if new.origin != url.origin:
        raise Refused(
            f"{url.origin} redirects to {new.origin}. If you trust that, give it instead."
        )
    return new


def _explain(error: Exception) -> str:
    match error:
        case exceptions.NameResolutionError() | socket.gaierror():
            return "was not found. Check the host's name."
        case exceptions.NewConnectionError():
            return f"cannot be reached: {getattr(error.__cause__, 'strerror', 'no route')}."
        case ssl.SSLCertVerificationError():
            return (
                f"is not trusted: {error.verify_message.rstrip('.')}. If a private authority "
                "signed its certificate, give that authority's as --metrics-ca-file."
            )
        case ssl.SSLError():
            return "does not speak TLS. Try http://."
        case OSError() | exceptions.ProtocolError():
            return "broke off its answer."
    return "gave an answer that is not HTTP. Check the scheme and the port."
