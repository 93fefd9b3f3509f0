"""What is free now, and what would become of a job if it were submitted. Advice only."""

from collections import Counter
from dataclasses import dataclass

from django.contrib.auth.models import User

from jobs.engines.local.scheduler import Shortage, place
from jobs.lifecycle import placement
from jobs.lifecycle.admission import admit, open_clusters
from jobs.spec import GPU, JobSpec


@dataclass(frozen=True)
class Amount:
    label: str
    free: float
    total: float


@dataclass(frozen=True)
class Offer:
    cluster: str
    amounts: list[Amount]
    has_gpus: bool


@dataclass(frozen=True)
class Outlook:
    starts_now: bool
    text: str


def offers() -> list[Offer]:
    return [_local_offer(cluster.name) for cluster in open_clusters()]


def _local_offer(name: str) -> Offer:
    node = placement.local_node()
    machine = placement.whole_machine(node)
    free = placement.free_room(node, machine)
    free_cards = Counter(card.model for card in free.cards)
    amounts = [
        *(Amount(m, free_cards[m], n) for m, n in Counter(c.model for c in machine.cards).items()),
        Amount("CPUs", max(free.cpus, 0), machine.cpus),
        Amount("GiB of memory", max(free.memory_mib, 0) / 1024, machine.memory_mib / 1024),
    ]
    return Offer(name, amounts, has_gpus=bool(machine.matching(GPU)))


def outlook_of(owner: User, spec: JobSpec) -> Outlook:
    admit(owner, spec)
    node = placement.local_node()
    machine = placement.whole_machine(node)
    needs = placement.needs_of(spec, machine)
    share = f"{round(needs[0].cpus, 2):g} CPU, {needs[0].memory_mib / 1024:.3g} GiB"
    gets = f"Each worker gets {share}."
    if ahead := placement.unplaced_jobs(node).count():
        return Outlook(False, f"It would wait behind {ahead} job{'s' * (ahead > 1)}. {gets}")
    if isinstance(shortage := place(needs, placement.free_room(node, machine)), Shortage):
        needed, available = shortage.amounts()
        return Outlook(False, f"It would wait. It needs {needed}; free now: {available}.")
    return Outlook(True, f"It would start now. {gets}")
