"""The client commands' way to the REST API."""

import os
from typing import Any

import click
import requests


def call(method: str, route: str, **options: Any) -> Any:
    """`route` is relative to /api/v1/. Returns the parsed answer."""
    base = os.environ.get("GPUYARD_URL", "http://127.0.0.1:8000").rstrip("/")
    if not (token := os.environ.get("GPUYARD_TOKEN", "").strip()):
        raise click.ClickException(f"Set GPUYARD_TOKEN. You can make one at {base}/account/.")
    headers = {"Authorization": f"Bearer {token}", **options.pop("headers", {})}
    try:
        response = requests.request(
            method, f"{base}/api/v1/{route}", headers=headers, timeout=60, **options
        )
        answer = response.json()
    except requests.JSONDecodeError:
        problem = f"{base} answered {response.status_code}, and not as gpuyard does."
        raise click.ClickException(f"{problem} Check GPUYARD_URL.") from None
    except requests.RequestException:
        raise click.ClickException(f"No answer from {base}. Check GPUYARD_URL.") from None
    if response.status_code == 401:
        raise click.ClickException("The portal does not accept GPUYARD_TOKEN.")
    if not response.ok:
        raise click.ClickException(answer.get("detail") or _by_field(answer))
    return answer


def _by_field(messages: dict[str, list[str]]) -> str:
    return "\n".join(f"{field}: {text}" for field, texts in messages.items() for text in texts)
