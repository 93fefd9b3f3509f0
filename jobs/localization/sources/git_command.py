"""Runs git against one checked server, with nothing of the portal's account in reach."""

import base64
import os
import re
import selectors
import signal
import subprocess
import tempfile
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from jobs.localization.archives import CHUNK_BYTES, LocalizationError
from jobs.localization.sources.addresses import Url
from jobs.localization.sources.base import Rules
from jobs.localization.sources.limits import SILENCE_SECONDS, check_size, seconds_left

OLDEST_GIT = (2, 37)  # Older ones ignore http.curloptResolve, and would resolve the name again.
POLL_SECONDS = 0.1
OVERHEAD_BYTES = 1 << 16  # What even an empty repository takes.


class GitFailed(LocalizationError):
    pass


@dataclass(frozen=True)
class Git:
    url: Url
    address: str
    proxy: Url | None
    rules: Rules

    def check_version(self) -> None:
        found = re.findall(r"\d+", self.run(self.rules.scratch, "version"))
        if tuple(map(int, found[:2])) < OLDEST_GIT:
            raise _needs_git()

    def run(self, folder: Path, *arguments: str, tick: Callable[[], object] = lambda: None) -> str:
        output = bytearray()
        for data in self.stream(folder, *arguments, tick=tick):
            output += data
            if len(output) > 64 * CHUNK_BYTES:
                raise LocalizationError(f"{self.url} lists too many refs. Use an archive of it.")
        return output.decode(errors="replace")

    def stream(
        self, folder: Path, *arguments: str, tick: Callable[[], object] = lambda: None
    ) -> Generator[bytes, None, None]:
        """Closing the iterator ends git. `tick` is called while git is silent, and may raise."""
        with tempfile.NamedTemporaryFile(dir=folder) as errors:
            try:
                process = subprocess.Popen(
                    ["git", *arguments],
                    cwd=folder,
                    env=self._environment(folder),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=errors,
                    start_new_session=True,
                )
            except FileNotFoundError:
                raise _needs_git() from None
            with process, selectors.DefaultSelector() as selector:
                assert process.stdout
                selector.register(process.stdout, selectors.EVENT_READ)
                try:
                    while True:
                        seconds_left(self.rules, self.url)
                        if not selector.select(POLL_SECONDS):
                            self._check_disk(folder)
                            tick()
                        elif data := os.read(process.stdout.fileno(), CHUNK_BYTES):
                            yield data
                        else:
                            break
                except BaseException:
                    with suppress(ProcessLookupError):
                        os.killpg(process.pid, signal.SIGKILL)
                    raise
            self._check_disk(folder)
            if process.returncode:
                errors.seek(max(0, errors.seek(0, os.SEEK_END) - 300))
                said = " ".join(errors.read().decode(errors="replace").split())
                raise GitFailed(f"git could not fetch {self.url} ({said}). Check it and try again.")

    def _check_disk(self, folder: Path) -> None:
        size = 0
        for parent, _, names in os.walk(folder):
            for name in names:
                with suppress(FileNotFoundError):  # git renames files as it goes.
                    size += os.lstat(os.path.join(parent, name)).st_size
        check_size(size - OVERHEAD_BYTES, self.rules, self.url)

    def _environment(self, folder: Path) -> dict[str, str]:
        settings = {
            "http.followRedirects": "false",
            "http.lowSpeedLimit": "1",
            "http.lowSpeedTime": str(SILENCE_SECONDS),
            "fetch.unpackLimit": "1",  # One pack, rather than a file for each object.
            "gc.auto": "0",
            "maintenance.auto": "false",
            "tar.umask": "022",
        }
        if self.proxy:
            settings["http.proxy"] = self.proxy.origin.replace("://", f"://{_login(self.proxy)}")
            settings["http.proxyAuthMethod"] = "basic"
            if self.proxy.port == 80:  # curl would take 1080.
                settings["http.proxy"] += ":80"
        elif ":" not in self.url.host:
            address = f"[{self.address}]" if ":" in self.address else self.address
            settings["http.curloptResolve"] = f"{self.url.host}:{self.url.port}:{address}"
        if self.url.authorization:
            settings["http.extraHeader"] = f"Authorization: {self.url.authorization}"
        # Settings travel as variables because any user can read a process's arguments.
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(folder),
            "LC_ALL": "C",
            "GIT_DIR": str(folder),
            "GIT_ALLOW_PROTOCOL": self.url.scheme,
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_NO_REPLACE_OBJECTS": "1",
            "GIT_TERMINAL_PROMPT": "0",
            "GIT_CONFIG_COUNT": str(len(settings)),
        }
        for number, (key, value) in enumerate(settings.items()):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        for ours, gits in (("SSL_CERT_FILE", "GIT_SSL_CAINFO"), ("SSL_CERT_DIR", "GIT_SSL_CAPATH")):
            if os.environ.get(ours):
                environment[gits] = os.environ[ours]
        return environment


def _login(proxy: Url) -> str:
    pair = base64.b64decode(proxy.authorization.removeprefix("Basic "))
    return f"{quote(pair, safe=':')}@" if pair else ""


def _needs_git() -> LocalizationError:
    version = ".".join(map(str, OLDEST_GIT))
    return LocalizationError(f"An admin must install git {version} or later for git sources.")
