"""Where can I run now? The free GPUs by model and memory, and the machines that have them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property

from django.utils import timezone

from devices.models import Cluster, Device, Node
from jobs.board.fleet import Board, NodeBoard
from jobs.board.slots import FREE
from jobs.clusters.backends import known_backend, takes_jobs
from jobs.engines.fit import CPUS, GPU, MEMORY

# Why a card that is listed as free is not offered, after "3 more" or "1 more".
UNHEARD = "free when last heard of"
NO_ROOM = "on machines with no CPUs or memory left"
NO_SIZE = "of unknown memory"


@dataclass(frozen=True)
class Place:
    node: Node
    free: int


@dataclass(frozen=True)
class Offer:
    """One cluster's free cards, or slices, of one model and size."""

    cluster: Cluster
    model: str  # Empty where its machines only count their cards.
    memory_gib: int | None
    is_slice: bool
    gpu_model: str  # What a job asks for to get these. Empty if the cluster has no others.
    places: list[Place]  # Those with the most come first.

    @cached_property
    def free(self) -> int:
        return sum(place.free for place in self.places)

    @property
    def most_on_one(self) -> int:
        return self.places[0].free

    @property
    def takes_jobs(self) -> bool:
        return takes_jobs(self.cluster)

    @property
    def how(self) -> str:
        backend = known_backend(self.cluster)
        return backend.how_to_run if backend else ""


@dataclass(frozen=True)
class Free:
    offers: list[Offer]
    left_out: dict[str, int] = field(default_factory=dict)  # How many, by reason.


def whole_gib(mib: int | None) -> int | None:
    """To the nearest, since a card that is sold as 80 GB reports 79.6."""
    return None if mib is None else (mib + 512) // 1024


def free_now(
    board: Board,
    is_wanted: Callable[[Node, Device | None], bool],
    *,
    gpus: int = 1,
    memory_gib: int = 0,
) -> Free:
    """Machines that have `gpus` of one kind. `is_wanted` gets None for an unlisted card."""
    now, left_out = timezone.now(), Counter[str]()
    places, clusters, models = defaultdict(list), {}, defaultdict(set)
    for entry in board.nodes:
        node, kinds = entry.node, Counter[tuple[str, str, int | None, bool]]()
        clusters[node.cluster_id] = node.cluster
        models[node.cluster_id].update(slot.device.charged_model for slot in entry.slots)
        doubt = _doubt(node)
        for device in _listed_as_free(entry):
            size = whole_gib(device.memory_mib) if device else None
            is_slice = bool(device and device.parent_id)  # A program can use only one.
            is_small = size is not None and size < memory_gib
            if is_small or (is_slice and gpus > 1) or not is_wanted(node, device):
                continue
            if (
                why := doubt
                or _doubt_of(device, now)
                or NO_SIZE * (size is None and memory_gib > 0)
            ):
                left_out[why] += 1
            else:
                names = (device.model, device.charged_model) if device else ("", "")
                kinds[*names, size, is_slice] += 1
        # A scheduler counts what it has given out sooner than its nodes say which cards they are.
        most = node.free.get(GPU) if node.used.get(GPU) else None
        for kind, count in kinds.items():
            if (count := count if most is None or kind[-1] else min(count, most)) >= gpus:
                places[node.cluster_id, *kind].append(Place(node, count))
    offers = [
        Offer(
            clusters[pk],
            model,
            size,
            is_slice,
            asked_as if len(models[pk]) > 1 or is_slice else "",
            sorted(own, key=lambda place: -place.free),
        )
        for (pk, model, asked_as, size, is_slice), own in places.items()
    ]
    offers.sort(key=lambda offer: (offer.is_slice, -(offer.memory_gib or 0), offer.model))
    return Free(offers, dict(left_out))


def _listed_as_free(entry: NodeBoard) -> Iterator[Device | None]:
    for card in entry.slots:
        for slot in card.slices or (card,):
            if slot.state is FREE and slot.device.resource == GPU:
                yield slot.device
    yield from (None for state in entry.unlisted if state is FREE)


def _doubt(node: Node) -> str:
    if node.cluster.problem or node.cluster.is_stale:
        return UNHEARD
    free = node.free
    return NO_ROOM * any(node.total.get(name) and not free[name] for name in (CPUS, MEMORY))


def _doubt_of(device: Device | None, now: datetime) -> str:
    """Of a slot, its scheduler tells at each poll whether it is held."""
    is_old = device and device.slot is None and device.read_at and device.is_stale_at(now)
    return UNHEARD if is_old else ""
