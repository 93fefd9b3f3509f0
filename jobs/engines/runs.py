"""Work on a cluster as spans of time in which it held GPUs, whoever started it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date, datetime
from typing import NamedTuple, Protocol

from devices.errors import Unreachable


class Run(NamedTuple):
    """A piece of work, from one start to the next end. A requeue or a resize begins another."""

    id: str  # Its scheduler's. It may be used again, but not with the same `submitted_at`.
    user: str
    gpus: Mapping[str, float]  # By model, or under "" where that is not known.
    name: str = ""
    queue: str = ""
    group: str = ""  # See `Traits.group`.
    submitted_at: datetime | None = None
    started_at: datetime | None = None  # If running work has none, from when it is first seen.
    ended_at: datetime | None = None  # If it never started, `started_at` is None.
    outcome: str = ""  # Empty until it has ended. Then as the ledger has them, such as "failed".
    ready_at: datetime | None = None  # From then on it waited only for its turn.
    asked_model: str = ""
    label: str = ""  # Another id for it, which people and files use, as for an array's task.
    leader: str = ""  # The id by which cards and our attempts know it, if it is part of a whole.
    folder: str = ""  # If it is named as one of our attempts is, that attempt's.


class TooWide(Unreachable):
    """The cluster would answer for a shorter time."""


class Keeping(NamedTuple):
    """How a cluster's record stands."""

    settled_at: datetime | None  # Its own time now, or None while records are on their way.
    is_partial: bool | None  # Whether it hides other people's work. None if it does not say.


class Records(NamedTuple):
    size: int  # With those that are not among the runs, since they used no GPU.
    runs: Iterable[Run]


class History(Protocol):
    """A cluster's record of the runs that have ended."""

    @property
    def since(self) -> date | None:
        """The first day that the admin wants, if they have named one."""

    def keeping(self) -> Keeping: ...

    def ended_between(self, start: datetime, end: datetime) -> Records:
        """Those that held GPUs, or waited for some. Raises `TooWide`."""


class Export(NamedTuple):
    """A table of past runs as a scheduler's own tool prints it, which `gpuyard import` takes."""

    # What each column may be called, in small letters without spaces and punctuation.
    columns: Mapping[str, Sequence[str]]
    required: Mapping[str, Sequence[str]]  # By the tool's name for it, columns that would do.
    marks: Sequence[str]  # Names of columns that only this tool's tables have.
    free_text: Sequence[str]  # Names of those that may hold the separator.
    shapes: Mapping[str, re.Pattern[str]]  # By these, other columns are then found again.
    advice: str  # How to make such a file.
    # Takes a row's cells, and what reads a column's time. None for a row that is not a run.
    run_in: Callable[[Mapping[str, str], Callable[[str], datetime]], Run | None]
