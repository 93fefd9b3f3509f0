"""A cluster that is only its sources of readings, and has no engine."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated, Self

from pydantic import Field, model_validator

from jobs.engines.backend import Backend, Checkup, Finding, Traits
from jobs.engines.config import Day, Option
from jobs.engines.sources.base import Past
from jobs.engines.sources.config import PROMETHEUS, SourcesConfig
from jobs.engines.sources.prometheus import Prometheus


class WatchedConfig(SourcesConfig, frozen=True):
    history_since: Annotated[Day, Option("--history-since", "DATE", PROMETHEUS)] = Field(
        "",
        title="fill in the past back to",
        description="Such as 2026-01-31. Without it, as much of 90 days as Prometheus holds.",
    )

    @model_validator(mode="after")
    def _has_a_source(self) -> Self:
        if not self.places:
            raise ValueError("Give hosts to read by ssh, exporters or a Prometheus.")
        return self


class WatchedBackend(Backend[WatchedConfig]):
    Config = WatchedConfig
    traits = Traits(
        "Watched machines",
        "gpuyard",
        summary="A list of hosts to read by ssh, or your exporters or Prometheus.",
        group="namespace",
        has_scheduler=False,
    )

    @property
    def takes_jobs(self) -> bool:
        return False

    @property
    def how_to_run(self) -> str:
        """Exporters may as well be those of a Kubernetes cluster, whose nodes nobody logs in to."""
        return "Log in to the machine" if self.config.ssh_hosts else "Start work there as usual"

    @property
    def past(self) -> Past | None:
        if not (config := self.config).prometheus:
            return None
        return Past(
            f"{config.prometheus} {config.prometheus_labels}",
            date.fromisoformat(config.history_since) if config.history_since else None,
            Prometheus(config, self.site.decrypt).read_past,
        )

    def checks(self, checkup: Checkup) -> Iterator[Finding]:
        yield Finding("ok", "Jobs", f"{self.name} is only watched, and takes no jobs.")
