"""The exporters' series from a site's Prometheus: now, and in the past that it still holds."""

import base64
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from http import HTTPStatus
from typing import Any
from urllib.parse import urlencode

from devices.errors import Refused, Unreachable
from jobs.engines.backend import Finding, Site
from jobs.engines.runs import TooWide
from jobs.engines.sources import series, series_faults, urls, web
from jobs.engines.sources.base import Answer, HostReading
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.sources.labels import Row
from jobs.localization.sources.addresses import Url

SECONDS = 20
MOST_MIB = 64
# Prometheus repeats a series' last value for five minutes, unless it saw the series end. This
# allows for one lost scrape at its default interval, a minute.
FRESH_SECONDS = 150
UNREADABLE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)

Labels = tuple[tuple[str, str], ...]
# A series' name and its other labels, with its values by time.
Series = tuple[str, Labels, dict[float, float]]


def sources_of(config: SourcesConfig, site: Site) -> list["Prometheus"]:
    return [Prometheus(config, site.decrypt)] if config.prometheus else []


def checks(config: SourcesConfig, site: Site, answers: Sequence[Answer]) -> Iterator[Finding]:
    [answer] = answers
    if not (answer.problem or any(each.host for each in answer.hosts)):
        matching = f" with {config.prometheus_labels}" if config.prometheus_labels else ""
        text = (
            f"{config.prometheus} has no current series of dcgm-exporter or nvidia_gpu_exporter"
            f"{matching}. See that it scrapes them, at least every two minutes."
        )
        yield Finding("failure", "Prometheus", text)
    yield from series.checks("Prometheus", answer.hosts)


@dataclass(frozen=True)
class Prometheus:
    config: SourcesConfig
    decrypt: Callable[[str], str | None]
    host = ""

    @property
    def address(self) -> str:
        return self.config.prometheus

    def read(self) -> list[HostReading]:
        """By Prometheus's own clock, since ours may differ. A cluster may have no machines now."""
        now = self._series("query", "up == 0 or up and on (job)")
        hosts = _hosts_in([(name, labels, max(at.values())) for name, labels, at in now])
        targets = {
            Row({}, dict(labels)).kubernetes_target for name, labels, _ in now if name == "up"
        }
        silent = targets - {"", *(each.target for each in hosts)}
        return hosts + [HostReading("", problem="No series.", target=each) for each in silent]

    def read_past(self, moments: range) -> Iterator[tuple[int, list[HostReading]]]:
        when = {"start": moments[0], "end": moments[-1], "step": moments.step}
        found = self._series("query_range", "up and on (job, instance)", **when)
        at_moment = defaultdict(list)
        for name, labels, values in found:
            for moment, value in values.items():
                at_moment[moment].append((name, labels, value))
        return ((moment, _hosts_in(at_moment.pop(moment, []))) for moment in moments)

    def _series(self, endpoint: str, targets: str, **when: int) -> list[Series]:
        figures, faults = map(self._selector, (series.NAMES, series_faults.NAMES))
        # One query could not hold them all: `or` drops series that differ only in their name.
        queries = (
            f"{figures} and last_over_time({figures}[{FRESH_SECONDS}s])",
            f"{faults} > 0 and last_over_time({faults}[{FRESH_SECONDS}s])",
            f"{targets} {figures}",
        )
        url = urls.of_prometheus(self.address)
        url = replace(url, path=f"{url.path}/api/v1/{endpoint}")
        headers = self._login()
        client = web.Client(SECONDS, MOST_MIB, self.config.metrics_ca_file, headers)
        pages = (client.get(_with(url, query=query, **when)) for query in queries)
        return [each for page in pages for each in self.series_in(page)]

    def _selector(self, names: Iterable[str]) -> str:
        return f'{{__name__=~"{"|".join(sorted(names))}",{self.config.prometheus_labels}}}'

    def _login(self) -> dict[str, bytes]:
        if token := self.config.secret("prometheus_token", self.decrypt):
            return {"Authorization": f"Bearer {token.removeprefix('Bearer ')}".encode()}
        if password := self.config.secret("prometheus_password", self.decrypt):
            pair = f"{self.config.prometheus_user}:{password}".encode()
            return {"Authorization": b"Basic " + base64.b64encode(pair)}
        return {}

    def series_in(self, page: web.Page) -> list[Series]:
        said = f"{self.address} answered {page.said}."
        if page.status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise Refused(
                f"{said} Give it a valid --prometheus-token-file, or --prometheus-user and "
                "--prometheus-password-file. They are forgotten when the address changes."
            )
        try:
            reply = json.loads(page.body, object_hook=_folding())
            found = reply["status"] == "success" and reply["data"]["result"]
            if isinstance(found, list) and all(isinstance(each, tuple) for each in found):
                return found
            why = str(reply["error"])[:300]
        except UNREADABLE:
            if page.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                raise Unreachable(said) from None
            raise Unreachable(
                f"{said} That was not Prometheus's API. Check the address, with any path before "
                "/api/v1."
            ) from None
        error = TooWide if "too many samples" in why else Unreachable
        raise error(f"{said} It says: {why!a}")


def _with(url: Url, **query: object) -> Url:
    return replace(url, query=urlencode({**query, "timeout": SECONDS}))


def _folding() -> Callable[[dict[str, Any]], Any]:
    """Keeps each set of labels once. As parsed, they would take ten times the memory."""
    known: dict[Labels, Labels] = {}

    def fold(found: dict[str, Any]) -> Any:
        if not isinstance(metric := found.get("metric"), dict):
            return found
        name = str(metric.pop("__name__"))
        labels = tuple((label, str(value)) for label, value in metric.items())
        values = {float(at): float(value) for at, value in found.get("values") or [found["value"]]}
        return name, known.setdefault(labels, labels), values

    return fold


def _hosts_in(found: Sequence[tuple[str, Labels, float]]) -> list[HostReading]:
    rows: dict[Labels, Row] = {}
    targets, running = {}, set()
    for name, labels, value in found:
        if name == "up":
            target = Row(dict(labels), {})
            targets[target.target] = target.labels
            running |= {target.target} if value else set()
        else:
            if labels not in rows:
                rows[labels] = Row(dict(labels), {})
            rows[labels].values[name] = value
    for row in rows.values():
        row.of_target = targets.get(row.target, {})
    return series.hosts_in(r for r in rows.values() if r.target in running or not r.of_target)
