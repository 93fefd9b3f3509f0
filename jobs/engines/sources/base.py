"""What every source of readings gives."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import NamedTuple, Protocol

from devices.plugins.base import Card


@dataclass(frozen=True)
class Holder:
    """Work that a source names as having been given a card, such as a pod."""

    id: str  # Unlike that of any other work in its cluster, such as NAMESPACE/POD.
    name: str
    user: str = ""
    group: str = ""  # Such as a namespace. An admin may map it to a team.


@dataclass(frozen=True)
class HostReading:
    host: str  # Empty for a `target` that gives no series, so that its machine is not known.
    # Each once. A slice names its card as its parent, and `minor` is set only if the source tells.
    cards: Sequence[Card] = ()
    holders: Mapping[str, Sequence[Holder]] = field(default_factory=dict)  # By UUID.
    users: Mapping[int, str] = field(default_factory=dict)  # Unix users, by process id.
    problem: str = ""  # Why its cards are not known now. They have not gone missing.
    # Where only one vendor's tool failed: why, by a pattern for the UUIDs of that vendor's cards.
    failed_tools: Mapping[str, str] = field(default_factory=dict)
    # On Kubernetes, what Prometheus scrapes for it. That goes when the machine is scaled away.
    target: str = ""

    def why_unread(self, uuid: str) -> str:
        """Of a card that it does not list. Empty if the card is missing."""
        return next((why for of, why in self.failed_tools.items() if re.fullmatch(of, uuid)), "")


class Source(Protocol):
    """One address that is asked on its own, so that it delays no other. Making one is free."""

    @property
    def address(self) -> str:
        """As admins gave it, without any password."""

    @property
    def host(self) -> str:
        """The machine that it stands for until it has answered. Empty if it stands for many."""

    def read(self) -> list[HostReading]:
        """Bounded in time and in size. Raises `Unreachable` or `Refused`."""


class Past(NamedTuple):
    """Readings from before a cluster was watched."""

    origin: str  # When it changes, there may be more to find in the same days.
    since: date | None  # The first day that the admin wants, if they have named one.
    # What `Source.read` would have given at each of these Unix times. Raises `TooWide`.
    read: Callable[[range], Iterable[tuple[int, list[HostReading]]]]


@dataclass(frozen=True)
class Answer:
    """What came of asking a source."""

    source: Source
    hosts: Sequence[HostReading] = ()
    problem: str = ""  # Why it gave none.
