"""The settings that name a cluster's sources of readings. Every connected kind has them."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from jobs.engines import hostlists
from jobs.engines.config import AbsolutePath, Config, Option, matching
from jobs.engines.sources import urls
from jobs.engines.ssh import USER, tidy_hosts

SECTION = "Readings of its cards"
PROMETHEUS = "More about Prometheus"
MATCHERS = r'(\w+ *(=|!=|=~|!~) *"([^"\\\n]|\\.)*" *(, *|$))*'
Line = Annotated[str, matching(r"[^\x00-\x1f\x7f]{0,20000}", "Give one line of text.")]
PLACES = ("ssh_hosts", "exporters", "prometheus")  # The fields that say where sources are.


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
    exporters: Annotated[str, Option("--exporters", "URL[,URL]", SECTION, is_list=True)] = Field(
        "",
        title="exporters",
        description="dcgm-exporter or nvidia_gpu_exporter, such as `gpu[01-12]:9400`.",
    )
    prometheus: Annotated[str, Option("--prometheus", "URL", SECTION)] = Field(
        "", title="Prometheus", description="One that scrapes those exporters."
    )
    prometheus_labels: Annotated[
        str,
        Option("--prometheus-labels", "MATCHERS", PROMETHEUS),
        matching(MATCHERS, 'Write it as in PromQL, such as cluster="east",node=~"gpu.*".'),
    ] = Field("", title="labels of this cluster's series", description='Such as cluster="east".')
    prometheus_token: Annotated[
        Line, Option("--prometheus-token-file", "FILE", PROMETHEUS, secret_for="prometheus")
    ] = Field("", title="token for Prometheus")
    prometheus_user: Annotated[Line, Option("--prometheus-user", "USER", PROMETHEUS)] = Field(
        "", title="user for Prometheus"
    )
    prometheus_password: Annotated[
        Line, Option("--prometheus-password-file", "FILE", PROMETHEUS, secret_for="prometheus")
    ] = Field("", title="password for Prometheus")
    metrics_ca_file: Annotated[
        AbsolutePath, Option("--metrics-ca-file", "FILE", PROMETHEUS, is_file=True)
    ] = Field(
        "",
        title="certificate of a private authority",
        description="A PEM file on the portal's machine, for Prometheus and exporters.",
    )

    @field_validator("exporters")
    @classmethod
    def _check_exporters(cls, typed: str) -> str:
        urls.of_exporters(typed)
        return hostlists.tidy(typed)

    @field_validator("prometheus")
    @classmethod
    def _spell_prometheus(cls, typed: str) -> str:
        return typed and str(urls.of_prometheus(typed))

    @field_validator("prometheus_password")
    @classmethod
    def _check_login(cls, password: str, info: ValidationInfo) -> str:
        if password and not info.data.get("prometheus_user"):
            raise ValueError("Give the user that this password is for.")
        return password

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A new password replaces a stored token, which would be sent in its place."""
        if changes.get("prometheus_password"):
            changes = {"prometheus_token": "", **changes}
        return super().changed(changes)

    @property
    def places(self) -> list[str]:
        """Those of its addresses that are set, as they were given."""
        return [value for name in PLACES if (value := getattr(self, name))]
