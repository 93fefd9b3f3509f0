"""One dcgm-exporter or nvidia_gpu_exporter, scraped directly."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from prometheus_client.parser import text_string_to_metric_families

from devices.errors import Refused, Unreachable
from jobs.engines.backend import Finding, Site
from jobs.engines.sources import series, series_faults, urls, web
from jobs.engines.sources.base import Answer, HostReading
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.sources.labels import Row, machine_at
from jobs.localization.sources.addresses import Url

SECONDS = 5
MOST_MIB = 4
# Sets of labels, of which a long one counts as several. This bounds the parser's time. Eight
# cards, each in seven slices that many pods share, stay below it.
MOST_ROWS, USUAL_LENGTH = 2000, 500
NAMES = series.NAMES | series_faults.NAMES
LONGEST_LABELS = 16_000
# A name, labels and a value. It never backtracks, so rubbish takes no longer than series do.
SAMPLE = re.compile(r"^[ \t]*+(\w++)[ \t]*+(?>(\{.*\})?)[ \t]*+(\S++)", re.M)


def sources_of(config: SourcesConfig, site: Site) -> list["Exporter"]:
    return [Exporter(url, config.metrics_ca_file) for url in urls.of_exporters(config.exporters)]


def checks(config: SourcesConfig, site: Site, answers: Sequence[Answer]) -> Iterator[Finding]:
    return series.checks("Exporters", [host for answer in answers for host in answer.hosts])


@dataclass(frozen=True)
class Exporter:
    url: Url
    ca_file: str = ""

    @property
    def address(self) -> str:
        return str(self.url)

    @property
    def host(self) -> str:
        return machine_at(self.url.authority)

    def read(self) -> list[HostReading]:
        page = web.Client(SECONDS, MOST_MIB, self.ca_file, {"Accept": b"text/plain"}).get(self.url)
        if page.status != HTTPStatus.OK:
            error = Unreachable if page.status >= HTTPStatus.INTERNAL_SERVER_ERROR else Refused
            raise error(f"{self.address} answered {page.said}.")
        return self.hosts_in(page.body)

    def hosts_in(self, page: bytes) -> list[HostReading]:
        target = {"instance": self.url.authority}
        # The library's parser is slow. A card's series all have the same labels, so it is shown
        # those once, and nothing of the series that we have no use for.
        rows: dict[str, Row] = {}
        count = 0
        for sample in SAMPLE.finditer(page.decode(errors="replace")):
            name, labels, value = sample.groups("")
            if name not in NAMES:
                continue
            if value.startswith("{"):  # The line was cut short.
                labels = value
            if labels not in rows:
                if (count := count + 1 + len(labels) // USUAL_LENGTH) > MOST_ROWS:
                    raise Unreachable(f"{self.address} has too many labels for one machine.")
                rows[labels] = Row(self._labels(labels), target)
            with suppress(ValueError):  # Some releases write their error in place of a number.
                rows[labels].values[name] = float(value)
        if hosts := series.hosts_in(rows.values()):
            return hosts
        raise Unreachable(
            f"{self.address} tells of no GPU. Give the address of a dcgm-exporter (port 9400) or "
            "an nvidia_gpu_exporter (port 9835), and see that its driver works."
        )

    def _labels(self, text: str) -> dict[str, str]:
        with suppress(ValueError, LookupError):
            if len(text) <= LONGEST_LABELS:
                [family] = text_string_to_metric_families(f"series{text} 0")
                return family.samples[0].labels
        # To skip the line would be to report its card as missing, or as free.
        raise Unreachable(f"{self.address} gave labels that cannot be read.")
