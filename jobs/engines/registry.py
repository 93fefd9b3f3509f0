"""The kinds of cluster. Nothing else imports an engine's folder."""

import logging
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from devices.errors import Unreachable
from jobs.engines.backend import Backend
from jobs.engines.local.backend import LocalBackend
from jobs.engines.simulated import SimulatedBackend
from jobs.engines.slurm.backend import SlurmBackend
from jobs.engines.watched.backend import WatchedBackend
from jobs.engines.yarn.backend import YarnBackend

Kind = type[Backend[Any]]

ENTRY_POINTS = "gpuyard.backends"
_OURS: dict[str, Kind] = {
    "local": LocalBackend,
    "slurm": SlurmBackend,
    "yarn": YarnBackend,
    "watched": WatchedBackend,
    "simulated": SimulatedBackend,
}

log = logging.getLogger(__name__)


class UnknownKind(Unreachable):
    """Its jobs can wait, as the package that has it may be installed again."""


@cache
def kinds() -> dict[str, Kind]:
    found = dict(_OURS)
    for entry in entry_points(group=ENTRY_POINTS):
        try:
            found.setdefault(entry.name, entry.load())
        except Exception:  # Every page asks for the kinds, and must not fail with one package.
            log.exception("The engine %s could not be loaded.", entry.name)
    return found


def connectable() -> dict[str, Kind]:
    return {name: kind for name, kind in kinds().items() if not kind.traits.built_in}


def kind_named(name: str) -> Kind:
    if kind := _OURS.get(name) or kinds().get(name):
        return kind
    raise UnknownKind(f"This installation of gpuyard has no engine named {name}.")
