"""Works out which card is in which slot of a node. Callers hold `writing_nodes`.

All evidence says "these cards are in these slots", and none of it says in what order: Slurm lists
a node's cards as gres.conf does, or by PCI address, and a driver has orders of its own. So a card
keeps the set of slots that it may be in, and each new piece of evidence narrows that.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from enum import Enum, auto

from devices.models import Device, Node
from devices.node_states import NodeState
from jobs.clusters import slots
from jobs.clusters.backends import traits_of
from jobs.engines.sources.merging import short_name


class Witness(Enum):
    """A job's word comes from a folder that its user can write."""

    UNSEEN_JOB = auto()  # No poll has shown it in these slots. It may only fill gaps.
    JOB = auto()  # It may also deny the cards of its own slots, unless a source lists them.
    SOURCE = auto()


class Seating:
    """One node's devices, by slot."""

    def __init__(self, node: Node, devices: dict[int, Device]) -> None:
        self.node, self.devices = node, devices

    def prove(self, uuids: Sequence[str], among: Collection[int], by: Witness) -> None:
        """Each of these cards is in one of these slots. What cannot be believed is left out."""
        if len(set(uuids)) != len(uuids) or len(uuids) > len(among):
            return
        known = {device.uuid for device in self.devices.values()}
        for uuid in sorted(uuids, key=lambda uuid: uuid not in known):
            others = [self.devices[n] for n in sorted(among) if self.devices[n].uuid not in uuids]
            others.sort(key=lambda device: not device.is_unnamed)
            if card := next((each for each in self.devices.values() if each.uuid == uuid), None):
                self._move(card, among, others, by)
            elif others:
                self._add(uuid, among, others[0], by)
        for n in among if len(uuids) == len(among) else ():
            device = self.devices[n]
            if not (device.is_unnamed or device.uuid in uuids) and _may_deny(device, by):
                self.devices[n] = slots.unname(device, "A job found another card in its slot.")
        self._rule_out()

    def _move(
        self, card: Device, among: Collection[int], others: list[Device], by: Witness
    ) -> None:
        possible = set(card.possible_slots) & set(among)
        if card.slot not in among:
            likely = [each for each in others if each.slot in possible]
            if not (likely or by == Witness.SOURCE):
                return
            other, vacated = (likely or others)[0], card.slot
            self._swap(card, other)
            if other.possible_slots:
                anywhere = {*other.possible_slots, vacated} if likely else self.devices
                slots.narrow(other, anywhere)
        slots.narrow(card, possible if card.slot in possible else among)

    def _add(self, uuid: str, among: Collection[int], device: Device, by: Witness) -> None:
        n = device.slot or 0
        elsewhere = Device.objects.filter(uuid=uuid).order_by("pk").first()
        if elsewhere and not self._may_take(elsewhere, by):
            return
        rest = (self.devices.get(each) for each in device.possible_slots if each not in among)
        if spare := next((each for each in rest if each and each.is_unnamed), None):
            self._swap(device, spare)
        if self.devices[n].is_unnamed or _may_deny(self.devices[n], by):
            if elsewhere and elsewhere.slot is not None:
                slots.unname(elsewhere, f"It was found on {self.node}.")
            self.devices[n] = slots.seat(self.devices[n], uuid, among)

    def _may_take(self, card: Device, by: Witness) -> bool:
        """From another node. It must not be one that would take the card back at its next poll."""
        if card.retired or card.node.state == NodeState.GONE:
            return True
        if card.slot is not None:
            return by == Witness.SOURCE and not card.is_sourced
        # As when the portal runs on one of the nodes. Only one scheduler may hand a card out.
        traits = traits_of(card.node.cluster)
        is_here = by == Witness.SOURCE or short_name(card.node.name) == short_name(self.node.name)
        is_held = card.allocations.open().exists()
        return is_here and not is_held and (traits.built_in or not traits.has_scheduler)

    def _swap(self, card: Device, other: Device) -> None:
        slots.swap(card, other)
        in_place = {each.slot: each for each in (card, other)}
        self.devices |= {n: in_place.get(n, d) for n, d in slots.slots_on(self.node).items()}

    def _rule_out(self) -> None:
        """Where as many cards as slots go together, no other card is in one of those slots."""
        named = [device for device in self.devices.values() if device.possible_slots]
        is_settled = False
        while not is_settled:
            is_settled, sets = True, Counter(frozenset(each.possible_slots) for each in named)
            for full in (each for each, count in sets.items() if count == len(each)):
                for device in named:
                    if device.slot not in full and not full.isdisjoint(device.possible_slots):
                        slots.narrow(device, set(device.possible_slots) - full)
                        is_settled = False


def _may_deny(device: Device, by: Witness) -> bool:
    return by == Witness.SOURCE or (by == Witness.JOB and not device.is_sourced)
