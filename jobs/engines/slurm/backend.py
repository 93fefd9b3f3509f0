"""Slurm, as the portal sees it."""

from collections.abc import Iterator, Sequence

from jobs.engines.backend import Backend, Explanation, Running, Traits, Waiting
from jobs.engines.fit import Resources, need_of
from jobs.engines.inventory import Inventory
from jobs.engines.slurm import polling, refusals, sizes, waits
from jobs.engines.slurm.config import SlurmConfig
from jobs.engines.slurm.facts import facts_of
from jobs.engines.slurm.gate import Gate
from jobs.spec import JobSpec, TaskSpec


class SlurmBackend(Backend[SlurmConfig]):
    Config = SlurmConfig
    traits = Traits(
        "Slurm",
        "Slurm",
        queue="partition",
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

    def poll(self, earlier: Inventory | None) -> Inventory:
        return polling.poll(self._gate, earlier)

    # Admitting jobs

    @property
    def takes_jobs(self) -> bool:
        return bool(self.config.run_as)

    @property
    def default_queue(self) -> str:
        return self.config.default_queue

    def size_of(self, task: TaskSpec) -> tuple[int, int]:
        return sizes.size_of(task.resources, facts_of(self.site.last_poll))

    def needs_of(self, spec: JobSpec) -> list[Resources]:
        tasks = spec.tasks()
        size = {task.role: self.size_of(task) for task in tasks if not task.rank}
        return [need_of(*size[task.role], task.resources.device_counts) for task in tasks]

    def refusals(self, spec: JobSpec, seen: Inventory) -> Iterator[tuple[str, str]]:
        return refusals.refusals(self.name, self.config, spec, self.needs_of(spec), facts_of(seen))

    # Running jobs

    def waits(
        self, seen: Inventory, waiting: Sequence[Waiting], running: Sequence[Running]
    ) -> dict[int, Explanation]:
        return waits.waits(self, seen, waiting)
