"""The demo's fleet. The demo writes its rows, and nothing runs there."""

from devices.errors import NotFound
from jobs.engines.backend import Backend, Traits
from jobs.engines.base import Engine
from jobs.engines.config import Config


class SimulatedBackend(Backend[Config]):
    traits = Traits("Simulated", "the demo", built_in=True, portal_places=True)

    @property
    def takes_jobs(self) -> bool:
        return False

    @property
    def how_to_run(self) -> str:
        return "Only for show"

    def engine(self, account: str) -> Engine:
        raise NotFound("A simulated job has no log and no outputs.")
