"""Slurm, as the portal sees it."""

from jobs.engines.backend import Backend, Traits
from jobs.engines.slurm.config import SlurmConfig
from jobs.engines.slurm.gate import Gate


class SlurmBackend(Backend[SlurmConfig]):
    Config = SlurmConfig
    traits = Traits(
        "Slurm",
        "Slurm",
        account="Unix account",
        group="Slurm account",
        spec_keys=frozenset({"queue", "node_label", "account", "qos"}),
    )

    @property
    def _gate(self) -> Gate:
        return Gate(self.config, self.site.ssh)

    @property
    def addresses(self) -> list[str]:
        address = self.config.address
        return [f"{address and (address.host, address.port)} {self.config.slurm_conf}"]

    # Watching

    # Admitting jobs

    @property
    def takes_jobs(self) -> bool:
        return bool(self.config.run_as)

    @property
    def default_queue(self) -> str:
        return self.config.default_queue

    # Running jobs
