"""The client commands' way to the REST API."""

import os
from typing import Any
from urllib.parse import urlsplit

import click
import requests

LOOPBACK = "localhost,127.0.0.1,::1"


class Unanswered(click.ClickException):
    """The portal is down, or restarting."""


class Missing(click.ClickException):
    """It is not there, or not the caller's to see."""


class Refused(click.ClickException):
    def __init__(self, messages: dict[str, list[str]]) -> None:
        super().__init__("\n".join(f"{key}: {text}" for key in messages for text in messages[key]))
        self.messages = messages


def call(method: str, route: str, **options: Any) -> Any:
    """`route` is relative to /api/v1/. Returns the parsed answer."""
    base = (os.environ.get("GPUYARD_URL", "").strip() or "http://127.0.0.1:8000").rstrip("/")
    response = _send(method, base, route, **options)
    if response.is_redirect:
        target = urlsplit(response.headers["Location"])._replace(query="").geturl()
        raise click.ClickException(f"{base} redirects to {target}. Check GPUYARD_URL.")
    try:
        answer = response.json()
    except requests.JSONDecodeError:
        if response.status_code >= 500:
            raise Unanswered(f"{base} answered {response.status_code}. Try again.") from None
        problem = f"{base} answered {response.status_code}, and not as gpuyard does."
        raise click.ClickException(f"{problem} Check GPUYARD_URL.") from None
    if response.status_code == 401:
        raise click.ClickException("The portal does not accept GPUYARD_TOKEN.")
    if response.status_code == 404:
        raise Missing(_explain(answer))
    if not response.ok:
        if isinstance(answer, dict) and all(isinstance(texts, list) for texts in answer.values()):
            raise Refused(answer)
        raise click.ClickException(_explain(answer))
    return answer


def _send(method: str, base: str, route: str, **options: Any) -> requests.Response:
    if not base.lower().startswith(("http://", "https://")):
        raise click.ClickException("GPUYARD_URL has to start with http:// or https://.")
    token = os.environ.get("GPUYARD_TOKEN", "").strip()
    if not (token.isascii() and token.isalnum()):
        raise click.ClickException(
            f"Set GPUYARD_TOKEN to an API token. You can make one at {base}/account/."
        )

    def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
        request.headers["Authorization"] = f"Bearer {token}"
        return request

    try:
        if urlsplit(base).hostname in LOOPBACK.split(","):
            options["proxies"] = {"no_proxy": LOOPBACK}  # A proxy's loopback is not ours.
        # As `auth`, since requests lets ~/.netrc replace a plain header. A redirect would turn
        # a POST into a GET.
        return requests.request(
            method,
            f"{base}/api/v1/{route}",
            auth=sign,
            allow_redirects=False,
            timeout=options.pop("timeout", 60),
            **options,
        )
    except requests.exceptions.SSLError:
        raise click.ClickException(
            f"No secure connection to {base}. If its certificate is from your own authority, "
            "name that in REQUESTS_CA_BUNDLE."
        ) from None
    except (requests.RequestException, ValueError):
        raise Unanswered(f"No answer from {base}. Is it up, and is GPUYARD_URL right?") from None


def _explain(answer: Any) -> str:
    match answer:
        case {"detail": str(detail)}:
            return detail
    return str(answer)
