"""The settings that name a cluster's sources of readings. Every connected kind has them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from jobs.engines.config import Config, Option, matching
from jobs.engines.ssh import USER, tidy_hosts

SECTION = "Readings of its cards"


class SourcesConfig(Config, frozen=True):
    ssh_hosts: Annotated[
        str, AfterValidator(tidy_hosts), Option("--ssh", "HOST[,HOST]", SECTION, is_list=True)
    ] = Field(
        "",
        title="hosts to read by ssh",
        description="Each as [USER@]HOST[:PORT]. A range, such as `gpu[01-12]`, stands for many.",
    )
    ssh_user: Annotated[
        str,
        matching(f"(?a:{USER})?", "Give the name of one account."),
        Option("--ssh-user", "USER", SECTION),
    ] = Field(
        "",
        title="account on those hosts",
        description="For hosts that name none. Any ordinary account will do.",
    )
    exporters: Annotated[str, Option("--exporters", "URL[,URL]", SECTION)] = Field(
        "", title="exporters"
    )
    prometheus: Annotated[str, Option("--prometheus", "URL", SECTION)] = Field(
        "", title="Prometheus"
    )
