"""GPU-hours, with the parts of them that a lead asks about."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from typing import NamedTuple

from django.db.models import Case, Expression, F, FloatField, Q, Value, When

from jobs.models import Price, Source
from jobs.usage.lines import Names

# A slice's model is its card's, then this, then its profile.
SLICE = " MIG "


class Kind(NamedTuple):
    """As much of a line's names as decides which parts of `Hours` it counts in."""

    model: str
    source: str
    estimated: bool
    simulated: bool


@dataclass(slots=True)
class Hours:
    held: float = 0
    busy: float = 0
    idle: float = 0
    lost: float = 0  # In attempts that failed or were preempted, and not idle.
    estimated: float = 0
    simulated: float = 0
    outside: float = 0
    imported: float = 0
    priced: float = 0
    cost: float = 0

    @property
    def unmeasured(self) -> float:
        return _rest(self.held, self.busy + self.idle)

    @property
    def unpriced(self) -> float:
        return _rest(self.held, self.priced)

    @property
    def cost_if_priced(self) -> float | None:
        return self.cost if self.priced else None

    @property
    def is_all_simulated(self) -> bool:
        return not _rest(self.held, self.simulated)

    @property
    def wasted(self) -> float:
        return self.idle + self.lost

    def add(self, names: Kind | Names, seconds: Iterable[float], prices: "Prices") -> None:
        held, busy, idle, lost = seconds
        held /= 3600
        self.held += held
        self.busy += busy / 3600
        self.idle += idle / 3600
        self.lost += lost / 3600
        self.estimated += held * names.estimated
        self.simulated += held * names.simulated
        self.outside += held * (names.source == "outside")
        self.imported += held * (names.source == "imported")
        if (price := prices.of(names.model)) is not None:
            self.priced += held
            self.cost += held * price

    def __iadd__(self, other: "Hours") -> "Hours":
        for name in STORED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


STORED = [field.name for field in fields(Hours)]
# The parts that are whole lines: those in which a field has a value.
PARTS = {
    "estimated": ("estimated", True),
    "simulated": ("simulated", True),
    "outside": ("source", Source.OUTSIDE),
    "imported": ("source", Source.IMPORTED),
}


def _rest(whole: float, part: float) -> float:
    """Without the crumbs that floats leave."""
    return rest if (rest := whole - part) > 1e-9 * max(whole, 1) else 0


def total(parts: Iterable[Hours]) -> Hours:
    whole = Hours()
    for part in parts:
        whole += part
    return whole


class Prices:
    def __init__(self) -> None:
        listed = Price.objects.values_list("model", "per_hour")
        self.by_model = {model: float(per_hour) for model, per_hour in listed}

    def __bool__(self) -> bool:
        return bool(self.by_model)

    def of(self, model: str) -> float | None:
        """A slice is charged as a part of its card, and so at its card's price."""
        return self.by_model.get(model.partition(SLICE)[0])

    def times(self, amount: F, *, flat: bool = False) -> Expression:
        """`of` in SQL: null without a price. `flat` takes each as 1."""
        cases = [
            When(
                Q(model=name) | Q(model__startswith=name + SLICE),
                then=amount if flat else amount * Value(price),
            )
            for name, price in self.by_model.items()
        ]
        return Case(*cases, default=None, output_field=FloatField())
