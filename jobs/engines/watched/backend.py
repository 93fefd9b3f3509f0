"""A cluster that is only its sources of readings, and has no engine."""

from collections.abc import Iterator
from typing import Self

from pydantic import model_validator

from jobs.engines.backend import Backend, Checkup, Finding, Traits
from jobs.engines.sources.config import SourcesConfig


class WatchedConfig(SourcesConfig, frozen=True):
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

    def checks(self, checkup: Checkup) -> Iterator[Finding]:
        yield Finding("ok", "Jobs", f"{self.name} is only watched, and takes no jobs.")
