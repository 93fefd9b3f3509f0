"""Which portal the client talks to, and with which token."""

import json
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import click
import platformdirs

DEFAULT_URL = "http://127.0.0.1:8000"


@dataclass(frozen=True)
class Credentials:
    url: str
    token: str = field(repr=False)
    source: str = "GPUYARD_TOKEN"  # What to call the token in messages.


def login_file() -> Path:
    return platformdirs.user_config_path("gpuyard") / "login.json"


def current() -> Credentials:
    """The variables win. A stored token goes only to the portal that it was stored for."""
    url = os.environ.get("GPUYARD_URL", "").strip().rstrip("/")
    token = os.environ.get("GPUYARD_TOKEN", "").strip()
    if not (url and token) and (login := _stored()) and url in ("", login.url):
        return Credentials(login.url, token) if token else login
    return Credentials(url or DEFAULT_URL, token)


def _stored() -> Credentials | None:
    try:
        data = json.loads(login_file().read_bytes())
        return Credentials(
            str(data["url"]), str(data["token"]), "the token that you logged in with"
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise click.ClickException(f"{login_file()} cannot be read. Run: gpuyard logout") from None


def store(login: Credentials) -> None:
    folder = login_file().parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A temporary file is 0600 from the start, whatever the one that it replaces was.
    with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
        json.dump({"url": login.url, "token": login.token}, draft)
    os.replace(draft.name, login_file())
