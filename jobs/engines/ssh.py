"""Reaches other machines with the system's ssh client, and a key that is the portal's own."""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from devices.errors import Refused

ADDRESS = re.compile(
    r"(?:ssh://)?(?:(?P<user>\w[\w.@-]*)@)?(?P<host>\w[\w.-]*|\[[0-9a-f:.]+\])(?::(?P<port>\d+))?/?",
    re.ASCII | re.IGNORECASE,
)
OPTIONS = {
    "BatchMode": "yes",
    "IdentitiesOnly": "yes",
    # A host's key is noted when an admin's address first answers. Any other is refused after that.
    "StrictHostKeyChecking": "accept-new",
    "HashKnownHosts": "no",
    "ConnectTimeout": "10",
    "ServerAliveInterval": "10",
    "ServerAliveCountMax": "3",
    "LogLevel": "ERROR",
    # Whatever the account's own ssh_config says.
    "ForwardAgent": "no",
    "ForwardX11": "no",
    "ClearAllForwardings": "yes",
    "RemoteCommand": "none",
    "ControlPath": "none",
}


@dataclass(frozen=True)
class Address:
    host: str
    user: str = ""
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """No part of it can pass for an option. Raises ValueError."""
        match = ADDRESS.fullmatch(text.strip())
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise ValueError(f"{text[:80]} is not of the form [USER@]HOST[:PORT].")
        port = int(match["port"]) if match["port"] else None
        return cls(match["host"].strip("[]").lower(), match["user"] or "", port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user}@" * bool(self.user) + host + f":{self.port}" * bool(self.port)


@dataclass(frozen=True)
class Client:
    folder: Path  # For its key, and for those of the hosts that it has met.

    @property
    def known_hosts(self) -> Path:
        return self.folder / "known_hosts"

    def public_key(self) -> str:
        return _keygen("-y", "-f", self._key())

    def command(self, address: Address, remote: str, **options: str) -> list[str]:
        """`remote` is given to the account's shell there, so it holds no user's text."""
        files = {
            "IdentityFile": _quoted(self._key()),
            "UserKnownHostsFile": f"{_quoted(self.known_hosts)} ~/.ssh/known_hosts",
        }
        return [
            *("ssh", "-T"),
            *(f"-o{name}={value}" for name, value in (OPTIONS | files | options).items()),
            *(("-l", address.user) if address.user else ()),
            *(("-p", str(address.port)) if address.port else ()),
            *("--", address.host, remote),
        ]

    def explain(self, address: Address, errors: str) -> str:
        """What ssh wrote when it failed, as a sentence with the cure."""
        if "Host key verification failed" in errors:
            advice = re.search(r"ssh-keygen -f .*", errors)
            cure = advice[0].strip() if advice else f"remove its line from {self.known_hosts}"
            return f"The host key of {address.host} has changed. If that was expected: {cure}"
        if "Permission denied (" in errors:
            return f"{address} does not accept the portal's key."
        last = errors.strip().rpartition("\n")[2].removeprefix("ssh: ")[:300].rstrip(".")
        return f"{address} cannot be reached by ssh: {last or 'the connection was closed'}."

    def _key(self) -> Path:
        if not (key := self.folder / "key").exists():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder) as draft:
                _keygen("-q", "-t", "ed25519", "-N", "", "-C", "gpuyard", "-f", f"{draft}/key")
                with suppress(FileExistsError):  # Another process was quicker.
                    os.link(f"{draft}/key", key)
        return key


def _quoted(path: Path) -> str:
    return '"{}"'.format(str(path).replace("%", "%%"))


def _keygen(*arguments: str | Path) -> str:
    try:
        done = subprocess.run(["ssh-keygen", *arguments], capture_output=True, text=True)
    except FileNotFoundError:
        raise Refused("The portal's machine has no ssh client. Install openssh-client.") from None
    if done.returncode:
        raise Refused(f"The portal's ssh key cannot be used: {done.stderr.strip()}")
    return done.stdout.strip()
