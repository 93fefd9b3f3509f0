"""Holds a whole process to the address rule of downloads, whichever library connects."""

import socket
import ssl
import sys
from ipaddress import ip_address
from typing import Any, NoReturn
from urllib.parse import urlsplit

import requests
from requests.adapters import HTTPAdapter
from requests.utils import get_environ_proxies, select_proxy

from jobs.localization.sources.addresses import AllowedHosts, Url, parse_url

FORBIDDEN = {"socket.sendto", "socket.sendmsg", "subprocess.Popen", "os.system", "os.posix_spawn"}


class Fence:
    """Libraries swallow errors, and quote tokens in them, so `failure` keeps our own words."""

    def __init__(self, allowed: AllowedHosts, trusted: set[str]) -> None:
        self.allowed = allowed
        self.trusted = trusted  # Hosts that the admin chose: the mail server, and the proxy.
        self.checked: set[tuple[str, int]] = set()
        self.failure = ""
        self._look_up, self._send = socket.getaddrinfo, HTTPAdapter.send

    def put_up(self) -> None:
        """For the rest of the process's life."""
        socket.getaddrinfo = self.look_up  # type: ignore[assignment]
        HTTPAdapter.send = lambda *given, **named: self.send(*given, **named)  # type: ignore[method-assign]
        sys.addaudithook(self.audit)

    def refuse(self, why: str) -> NoReturn:
        self.failure = why
        raise PermissionError(why)

    def look_up(self, host: str, port: int, *given: Any, **named: Any) -> list[Any]:
        try:
            records = self._look_up(host, port, *given, **named)
        except (socket.gaierror, UnicodeError):
            self.refuse("Its host was not found. Check the spelling.")
        url = Url("https", host.lower().removesuffix("."), port, "/", "", "")
        if host not in self.trusted:
            records = [r for r in records if self.allowed.permits(url, ip_address(r[4][0]))]
        if not records:
            self.refuse(
                "Its host is a private or local address. "
                "An admin can allow it in GPUYARD_DOWNLOAD_HOSTS."
            )
        self.checked |= {(str(record[4][0]), port) for record in records}
        return records

    def audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Only the very address that was checked will do, so a second look-up gains nothing."""
        is_unchecked = event == "socket.connect" and arguments[1][:2] not in self.checked
        if is_unchecked or event in FORBIDDEN:
            self.refuse("Its service tried something that the portal does not allow.")

    def send(
        self, adapter: HTTPAdapter, request: requests.PreparedRequest, **options: Any
    ) -> requests.Response:
        url, options["proxies"] = parse_url(request.url or ""), {}
        # A proxy resolves names out of our sight, so it is only for hosts that the admin lists.
        proxy = select_proxy(str(url), get_environ_proxies(str(url)))
        trusted = self.trusted
        if proxy and self.allowed.lists(url.host, url.port):
            options["proxies"] = {url.scheme: proxy}
            self.trusted = {urlsplit(proxy if "://" in proxy else f"//{proxy}").hostname or ""}
        store = ssl.get_default_verify_paths()
        options["verify"] = store.cafile or store.capath or True
        self.failure = ""
        try:
            response = self._send(adapter, request, **options)
        except requests.exceptions.SSLError:
            self.refuse("There is no secure connection to it: its certificate may not be trusted.")
        except requests.RequestException:
            self.refuse(self.failure or "The portal could not connect to it, or got no answer.")
        finally:
            self.trusted = trusted
        # Following it would turn the POST into a GET, which loses the message and succeeds.
        if response.is_redirect:
            self.refuse("It redirects, which is not followed. Give the final address.")
        if not response.ok:
            self.failure = f"It answered with the status {response.status_code}."
        return response
