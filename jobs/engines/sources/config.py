"""The settings that name a cluster's sources of readings. Every connected kind has them."""

from typing import Annotated

from pydantic import Field

from jobs.engines.config import Config, Option

SECTION = "Readings of its cards"


class SourcesConfig(Config, frozen=True):
    ssh_hosts: Annotated[str, Option("--ssh", "HOST[,HOST]", SECTION)] = Field(
        "", title="hosts to read by ssh"
    )
    exporters: Annotated[str, Option("--exporters", "URL[,URL]", SECTION)] = Field(
        "", title="exporters"
    )
    prometheus: Annotated[str, Option("--prometheus", "URL", SECTION)] = Field(
        "", title="Prometheus"
    )
