"""A Slurm cluster's settings."""

from typing import Annotated

from pydantic import AfterValidator, Field

from jobs.engines.config import Day, Option, matching
from jobs.engines.sources.config import SourcesConfig
from jobs.engines.ssh import Address

JOBS, DEFAULTS, PLACES = "Running jobs", "Defaults for jobs", "Where things are on the cluster"
LOCAL = "local"
# Of a partition, an account or a QOS. Nothing else of a job's is given to Slurm as text.
NAME = r"\w[\w.+:@-]*"

_Name = Annotated[str, matching(f"({NAME})?", "Give one name, as Slurm lists it.")]


def _login(text: str) -> str:
    if not text:
        raise ValueError("Give `local`, or a login node as ssh://USER@HOST.")
    return LOCAL if text.lower() == LOCAL else f"ssh://{Address.parse(text)}"


class SlurmConfig(SourcesConfig, frozen=True):
    login: Annotated[str, AfterValidator(_login), Option("--slurm", "local|ssh://USER@HOST")] = (
        Field(
            "",
            title="login node",
            description="Where Slurm's commands work: `local`, or ssh://USER@HOST.",
        )
    )

    history_since: Annotated[Day, Option("--history-since", "DATE")] = Field(
        "",
        title="read history back to",
        description="Such as 2026-01-31. Without it, 90 days. It can be moved further back later.",
    )

    run_as: Annotated[
        str,
        matching("(sudo|key|self)?", "Give sudo, key or self, or nothing."),
        Option("--run-as", "sudo|key|self", JOBS),
    ] = Field(
        "",
        title="how jobs get their owner's account",
        description="`sudo`, by one rule; or `key`, which each person authorises. With `self` all "
        "jobs share the portal's account. Without it, the cluster is only watched.",
    )
    own_names: Annotated[bool, Option("--own-names/--no-own-names", section=JOBS)] = Field(
        False,
        title="people who are not mapped run as the account of their own name",
        description="Whoever can choose a name here, as by inviting, can act as that account.",
    )
    prelude: Annotated[str, Option("--prelude", "COMMANDS", JOBS)] = Field(
        "",
        title="run first",
        max_length=10_000,
        description="Shell commands that run before each job, such as `module load cuda`.",
    )

    default_queue: Annotated[_Name, Option("--queue", section=DEFAULTS)] = Field(
        "", title="default partition", description="Leave it out for Slurm's own default."
    )
    opportunistic_partition: Annotated[
        _Name, Option("--opportunistic-partition", "NAME", DEFAULTS)
    ] = Field("", title="partition for opportunistic jobs")
    opportunistic_qos: Annotated[_Name, Option("--opportunistic-qos", "NAME", DEFAULTS)] = Field(
        "", title="QOS for opportunistic jobs"
    )

    slurm_conf: Annotated[str, Option("--slurm-conf", "FILE", PLACES, is_file=True)] = Field(
        "",
        title="slurm.conf",
        max_length=500,
        description="Its path on the login node, if Slurm's commands do not find it themselves.",
    )
    jobs_folder: Annotated[
        str,
        matching(r"~/.+|/.*\{account\}.*", "Start with ~/, or give a path with {account} in it."),
        Option("--jobs-folder", "PATH", PLACES),
    ] = Field(
        "~/.gpuyard",
        title="folder for each person's jobs",
        max_length=500,
        description="On a file system that all nodes share, such as /scratch/{account}/gpuyard.",
    )
    gate: Annotated[
        str,
        matching(r"/[\w./+-]+", "Give an absolute path, with no spaces or quotes."),
        Option("--gate", "PATH", PLACES),
    ] = Field(
        "/usr/local/libexec/gpuyard-gate",
        title="the program that the sudo rule names",
        max_length=500,
    )
    python: Annotated[
        str,
        matching(r"[\w/][\w./+-]*", "Give a program's name or path, with no spaces or quotes."),
        Option("--python", section=PLACES),
    ] = Field("python3", title="Python on the nodes", max_length=200)

    @property
    def address(self) -> Address | None:
        """None where the portal's machine is the login node."""
        return None if self.login == LOCAL else Address.parse(self.login)
