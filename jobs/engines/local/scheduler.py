"""First in, first out, on one machine: a pure function from a snapshot to decisions."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from jobs.spec import GPU, Resources

DEFAULT_MEMORY_MIB = 2048
# What rounding may leave over when shares of the machine are added up again.
CPU_SLACK = 1e-6


@dataclass(frozen=True)
class Card:
    uuid: str
    resource: str
    model: str


@dataclass(frozen=True)
class Room:
    """CPUs, memory and devices: all that the machine has, or the part of it that is free."""

    cpus: float
    memory_mib: int
    cards: tuple[Card, ...] = ()

    def matching(self, resource: str, model: str | None = None) -> list[Card]:
        cards = [card for card in self.cards if card.resource == resource]
        if not model or resource != GPU:
            return cards
        return [card for card in cards if is_model(model, card.model)]


def is_model(wanted: str, model: str) -> bool:
    """By whole words, so that whoever asks for an A10 gets no A100."""
    return set() < _words(wanted) <= _words(model)


def _words(model: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", model.lower()))


@dataclass(frozen=True)
class Need:
    cpus: float
    memory_mib: int
    device_counts: dict[str, int] = field(default_factory=dict)
    gpu_model: str | None = None

    def amount(self, resource: str) -> float:
        amounts = {"cpus": self.cpus, "memory": self.memory_mib, **self.device_counts}
        return amounts.get(resource, 0)


@dataclass(frozen=True)
class Shortage:
    resource: str  # `cpus`, `memory`, or a device resource.
    needed: float
    available: float
    model: str | None = None

    def amounts(self) -> tuple[str, str]:
        """What is needed and what there is, in words: ("2 GPUs", "1")."""
        if self.resource == "memory":
            needed, available = (f"{mib / 1024:.4g} GiB" for mib in (self.needed, self.available))
            return f"{needed} of memory", available
        noun = {"cpus": "CPU", GPU: "GPU"}.get(self.resource, f"{self.resource} device")
        noun = " ".join(filter(None, [self.model, noun])) + ("" if self.needed == 1 else "s")
        return f"{round(self.needed, 2):g} {noun}", f"{round(self.available, 2):g}"


@dataclass(frozen=True)
class Decisions:
    starts: dict[int, list[list[Card]]]  # For each job, each task's devices.
    waiting: dict[int, str]  # Jobs in neither are behind the last of these.


def need_of(resources: Resources, machine: Room) -> Need:
    """What the spec leaves out is the machine's share for the GPUs that it asks for."""
    gpus = len(machine.matching(GPU))
    if resources.gpus and gpus:
        share = min(resources.gpus, gpus)
        cpus, memory_mib = machine.cpus * share / gpus, machine.memory_mib * share // gpus
    else:
        cpus, memory_mib = 1, min(DEFAULT_MEMORY_MIB, machine.memory_mib)
    return Need(
        resources.cpus or cpus,
        resources.memory or memory_mib,
        resources.device_counts,
        resources.gpu_model,
    )


def place(needs: Sequence[Need], room: Room) -> list[list[Card]] | Shortage:
    """Devices for all of a job's tasks at once, or the first thing that there is too little of."""
    chosen: list[list[Card]] = [[] for _ in needs]
    left = list(room.cards)
    # The choosiest tasks pick first, so that a task that takes any GPU leaves them theirs.
    choice = {model: len(room.matching(GPU, model)) for model in {n.gpu_model for n in needs}}
    for index, need in sorted(enumerate(needs), key=lambda pair: choice[pair[1].gpu_model]):
        for resource, count in need.device_counts.items():
            cards = Room(0, 0, tuple(left)).matching(resource, need.gpu_model)[:count]
            if len(cards) < count:
                return _device_shortage(needs, room, resource, need.gpu_model)
            chosen[index] += cards
            left = [card for card in left if card not in cards]
    if (cpus := sum(need.cpus for need in needs)) > room.cpus + CPU_SLACK:
        return Shortage("cpus", cpus, max(room.cpus, 0))
    if (memory_mib := sum(need.memory_mib for need in needs)) > room.memory_mib:
        return Shortage("memory", memory_mib, max(room.memory_mib, 0))
    return chosen


def _device_shortage(
    needs: Sequence[Need], room: Room, resource: str, model: str | None
) -> Shortage:
    model = model if resource == GPU else None
    # A task that asks for an "A100 80GB" competes for the cards of one that asks for an "A100".
    rivals = [need for need in needs if _words(model or "") <= _words(need.gpu_model or "")]
    needed = sum(need.device_counts.get(resource, 0) for need in rivals)
    return Shortage(resource, needed, len(room.matching(resource, model)), model)


def schedule(queue: Iterable[tuple[int, Sequence[Need]]], machine: Room, free: Room) -> Decisions:
    """Read the queue only as far as the first job that has to wait its turn."""
    decisions = Decisions({}, {})
    for job, needs in queue:
        if isinstance(never := place(needs, machine), Shortage):
            # It fitted when it was submitted, so hardware has gone. It must not block the rest.
            needed, available = never.amounts()
            decisions.waiting[job] = f"Needs {needed}, but the machine now has only {available}."
            continue
        placed = place(needs, free)
        if isinstance(placed, Shortage):
            needed, available = placed.amounts()
            decisions.waiting[job] = f"Next in line. Needs {needed}; free now: {available}."
            break
        decisions.starts[job] = placed
        taken = {card for cards in placed for card in cards}
        free = Room(
            free.cpus - sum(need.cpus for need in needs),
            free.memory_mib - sum(need.memory_mib for need in needs),
            tuple(card for card in free.cards if card not in taken),
        )
    return decisions
