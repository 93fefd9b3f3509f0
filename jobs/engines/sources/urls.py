"""The addresses of exporters and of Prometheus, as people type them. Each raises ValueError."""

import re
from dataclasses import replace
from functools import lru_cache

from jobs.engines import hostlists
from jobs.localization.sources.addresses import Url, parse_url, redact
from jobs.runner.files.archives import LocalizationError

MOST_EXPORTERS = 5000
DCGM_PORT, PROMETHEUS_PORT = 9400, 9090
# What a browser's address bar shows, or an API's manual.
PROMETHEUS_PAGES = re.compile(r"(/(graph|query|targets|alerts|api/v1(/query_range)?|))*$")


def parsed(typed: str, usual_port: int = 80) -> Url:
    """The usual port is for a bare host. After a scheme, that scheme's own applies."""
    whole = typed if "://" in typed else f"http://{typed}"
    try:
        url = parse_url(whole)
    except LocalizationError:
        shown = redact(whole)[:200]
        raise ValueError(f"{shown} is not an address like http://host:{usual_port}.") from None
    if url.authorization:
        raise ValueError(
            "Leave the user and password out of the address, where others could read them. "
            "Prometheus has settings for both."
        )
    return url if re.match(r".*://|[^/]*:\d+(/|$)", typed) else replace(url, port=usual_port)


@lru_cache(maxsize=16)
def of_exporters(typed: str) -> tuple[Url, ...]:
    urls = (parsed(each, DCGM_PORT) for each in hostlists.addresses(typed, MOST_EXPORTERS))
    return tuple(dict.fromkeys(replace(u, path="/metrics") if u.path == "/" else u for u in urls))


def of_prometheus(typed: str) -> Url:
    url = parsed(typed, PROMETHEUS_PORT)
    return replace(url, path=PROMETHEUS_PAGES.sub("", url.path, count=1), query="")
