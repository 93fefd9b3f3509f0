"""A YARN cluster's settings."""

import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from jobs.engines.config import AbsolutePath, BadSetting, Option, matching
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.yarn.hadoop import Security
from jobs.engines.yarn.hadoop.addresses import parse_addresses
from jobs.engines.yarn.hadoop.site_files import read_site

SECURITY, DEFAULTS = "Kerberos and HTTPS", "Defaults for jobs, and the nodes\u2019 software"
# WebHDFS's own rule: dfs.webhdfs.user.provider.user.pattern.
USER = re.compile(r"[A-Za-z_][A-Za-z0-9._-]*")
USER_RULE = "A Hadoop user's name is letters, digits and . _ -, and starts with a letter."
LARGEST = 2**31 - 1


_Addresses = Annotated[
    str, Field(max_length=1000), AfterValidator(lambda text: ",".join(parse_addresses(text)))
]


class YarnConfig(SourcesConfig, frozen=True):
    yarn_urls: Annotated[
        _Addresses,
        matching(".+", "Give the ResourceManager's web address."),
        Option("--yarn", "URL[,URL]"),
    ] = Field(
        "",
        title="ResourceManager",
        description="Its web address, such as http://rm.example:8088. Put commas between several.",
    )
    webhdfs_urls: Annotated[_Addresses, Option("--webhdfs", "URL[,URL]")] = Field(
        "",
        title="WebHDFS",
        description="The NameNode's web address. Without it, the cluster is only watched.",
    )
    conf: Annotated[str, Option("--conf", "DIRECTORY", is_file=True)] = Field(
        "",
        exclude=True,
        description="Read settings from the *-site.xml files here. Other options win.",
    )

    keytab: Annotated[AbsolutePath, Option("--keytab", "FILE", SECURITY, is_file=True)] = Field(
        "",
        title="keytab",
        max_length=500,
        description="For Kerberos: a path on the portal's machine, best in its state folder.",
    )
    principal: Annotated[str, Option("--principal", section=SECURITY)] = Field(
        "",
        title="principal",
        max_length=300,
        description="Leave it out to use the first one in the keytab.",
    )
    ca_file: Annotated[AbsolutePath, Option("--ca-file", "FILE", SECURITY, is_file=True)] = Field(
        "",
        title="certificate authority",
        max_length=500,
        description="For HTTPS with a private authority: the path of its certificate, as PEM.",
    )
    token_renewer: Annotated[str, Option("--token-renewer", section=SECURITY)] = Field(
        "",
        title="token renewer",
        max_length=300,
        description="yarn.resourcemanager.principal, if the ResourceManager does not show it.",
    )
    trusts_names: Annotated[bool, Option("--trust-names/--no-trust-names", section=SECURITY)] = (
        Field(
            False,
            title="with Kerberos, run jobs as the Hadoop user of their owner's name",
            description="Whoever can choose a name here, as by inviting, can act as that user.",
        )
    )

    default_queue: Annotated[str, Option("--queue", section=DEFAULTS)] = Field(
        "default", title="default queue", min_length=1, max_length=200
    )
    default_cpus: Annotated[int, Option("--cpus", section=DEFAULTS)] = Field(
        1, title="default CPUs", ge=1, le=LARGEST
    )
    default_memory_mib: Annotated[int, Option("--memory-mib", section=DEFAULTS)] = Field(
        2048, title="default memory in MiB", ge=1, le=LARGEST
    )
    patience_seconds: Annotated[int, Option("--patience", section=DEFAULTS)] = Field(
        60,
        title="patience in seconds",
        ge=1,
        le=540,  # YARN takes unused containers back after 600.
        description="How long a job holds only part of its containers before it gives them back.",
    )
    hadoop_user: Annotated[str, matching(USER, USER_RULE), Option("--user", section=DEFAULTS)] = (
        Field(
            "gpuyard",
            title="the portal's own Hadoop user",
            max_length=100,
            description="For reading the cluster, and for checks. Jobs run as their owners.",
        )
    )
    python: Annotated[
        str,
        matching(r"[A-Za-z0-9_./+-]+", "Give a program's name or path, with no spaces or quotes."),
        Option("--python", section=DEFAULTS),
    ] = Field("python3", title="Python on the nodes", max_length=200)
    default_fs: Annotated[
        str,
        matching(r"(\w+://[\w.:-]+/?)?", "Give it as hdfs://namenode.example:8020."),
        Option("--default-fs", section=DEFAULTS),
    ] = Field(
        "",
        title="HDFS address",
        max_length=200,
        description="The value of fs.defaultFS, if the NameNode does not show its settings.",
    )
    classpath: Annotated[str, Option("--classpath", section=DEFAULTS)] = Field(
        "",
        title="classpath",
        description="What `hadoop classpath` prints, if the jars are not in HADOOP_*_HOME.",
    )
    allows_secrets: Annotated[
        bool, Option("--allow-secrets/--no-allow-secrets", section=DEFAULTS)
    ] = Field(
        False,
        title="allow secrets without authentication",
        description="Anyone who can reach the cluster can then act as any user, and read them.",
    )

    token_life_seconds: int | None = None  # The checks learn it.

    @property
    def security(self) -> Security:
        return Security(self.keytab, self.principal, self.ca_file)

    def completed(self, given: dict[str, Any]) -> dict[str, Any]:
        if "keytab" in given:
            given = {"principal": "", **given}
        if not (folder := given.get("conf")):
            return given
        try:
            found = asdict(read_site(Path(folder)))
        except ValueError as error:
            raise BadSetting({None: str(error)}) from None
        if found.pop("uses_kerberos") and not given.get("keytab", self.keytab):
            raise BadSetting({None: "This cluster uses Kerberos. Add --keytab, with the portal's."})
        return {name: value for name, value in found.items() if value} | given
