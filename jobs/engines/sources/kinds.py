"""The kinds of source, and a cluster's own sources."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from jobs.engines.backend import Backend, Finding, Site
from jobs.engines.sources import exporter, prometheus, ssh
from jobs.engines.sources.base import Answer, Source
from jobs.engines.sources.config import SourcesConfig

MOST_LISTED = 10


class Kind(Protocol):
    """A module with these two functions."""

    def sources_of(self, config: SourcesConfig, site: Site) -> Sequence[Source]:
        """Empty if the settings name none of this kind."""

    def checks(
        self, config: SourcesConfig, site: Site, answers: Sequence[Answer]
    ) -> Iterator[Finding]:
        """What there is to say of its own sources, besides which of them answer and why not."""


# By the subject of their findings. Where two tell of one card, the earlier is believed.
KINDS: dict[str, Kind] = {"ssh": ssh, "Exporters": exporter, "Prometheus": prometheus}


def sources_of(backend: Backend[Any]) -> dict[str, Source]:
    """By address, the most believed first."""
    if not isinstance(config := backend.config, SourcesConfig):
        return {}
    found = (each for kind in KINDS.values() for each in kind.sources_of(config, backend.site))
    return {source.address: source for source in found}


def check_sources(backend: Backend[Any], answers: Mapping[str, Answer]) -> Iterator[Finding]:
    """The answers are by address."""
    for subject, kind in KINDS.items() if answers else ():
        sources = kind.sources_of(backend.config, backend.site)
        if own := [answers[each.address] for each in sources if each.address in answers]:
            yield from _who_answers(subject, own)
            yield from kind.checks(backend.config, backend.site, own)


def _who_answers(subject: str, answers: Sequence[Answer]) -> Iterator[Finding]:
    hosts = [host for answer in answers for host in answer.hosts if host.host]
    if read := {host.host for host in hosts if not host.problem}:
        cards = {card.uuid for host in hosts for card in host.cards if not card.parent}
        text = f"Read {_some(len(cards), 'card')} on {_some(len(read), 'machine')}."
        yield Finding("ok" if cards else "warning", subject, text)
    if problems := [answer.problem for answer in answers if answer.problem]:
        yield Finding("failure", subject, _listed(problems))
    if problems := [f"{host.host}: {host.problem}" for host in hosts if host.problem]:
        yield Finding("warning" if read else "failure", subject, _listed(problems))


def _some(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _listed(lines: list[str]) -> str:
    more = len(lines) - MOST_LISTED
    return "\n".join(lines[:MOST_LISTED] + [f"And {more} more."] * (more > 0))
