from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

GPU = "gpu"


@dataclass(frozen=True)
class Reading:
    """A value that the device does not report is None, never zero."""

    utilization: float | None = None
    memory_used_mib: int | None = None
    temperature_c: float | None = None
    power_w: float | None = None


@dataclass(frozen=True)
class Card:
    uuid: str
    model: str
    resource: str = GPU
    index: int | None = None
    minor: int | None = None
    memory_mib: int | None = None
    simulated: bool = False
    unusable: str = ""  # Why no job can be given this card.
    reading: Reading = Reading()


@dataclass(frozen=True)
class Access:
    """What a task needs in order to use its devices."""

    files: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    mounts: list[str] = field(default_factory=list)  # Shown read-only, each at its own path.


class Plugin(Protocol):
    name: str

    def discover(self) -> list[Card]:
        """The devices here now, with readings. Raises `Unreachable` when it cannot tell."""

    def access(self, cards: Sequence[Card]) -> Access: ...
