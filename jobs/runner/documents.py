"""Versioned JSON files that appear whole or not at all."""

from __future__ import annotations

import contextlib
import json
import os
from typing import Any

from jobs.runner.layout import FORMAT, SECRETS


def encode(document: dict[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **document}).encode()


def read(path: str) -> dict[str, Any] | None:
    try:
        with open(path, "rb") as file:
            document: dict[str, Any] = json.load(file)
    except FileNotFoundError:
        return None
    return document


def write_once(path: str, document: dict[str, Any], mode: int = 0o666) -> None:
    """Publish a document, unless one is there already: the first writer wins."""
    draft = f"{path}.{os.urandom(4).hex()}.draft"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(encode(document))
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(FileExistsError):
            os.link(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def read_secrets(folder: str) -> dict[str, str]:
    return dict((read(os.path.join(folder, SECRETS)) or {}).get("values", {}))
