"""Stores readings of cards that a scheduler lists. Their holders stay as its poll has them."""

from collections.abc import Callable, Iterable
from copy import copy
from typing import Any

from django.db import transaction
from django.utils import timezone

from devices import bulk, health, history
from devices.inventory import card_fields
from devices.models import Change, Device
from devices.plugins.base import Card

_TOLD = (*history.MEASURES, "processes", "faults")


class Readings:
    """Gathered beforehand, so that the transaction is short. Callers hold `writing_nodes`."""

    def __init__(self) -> None:
        self.now = timezone.now()
        self._rows: list[tuple[Device, dict[str, Any]]] = []
        self._cards: list[tuple[int, Card]] = []
        self.changes: list[Change] = []

    def add(
        self,
        device: Device,
        card: Card,
        more: dict[str, Any],
        user_of: Callable[[int], str] = lambda pid: "",
        *,
        is_held: bool = True,
    ) -> None:
        """`more` has the last word on its columns."""
        told = card_fields(card)
        fields = {name: told[name] for name in _TOLD} | {"missing_since": None}
        fields |= health.judge(card, device, self.now, user_of, is_held=is_held, is_read=True)
        # A scheduler that reads its cards has its own word for them, which the ledger goes by.
        fields["model"] = (device.slot is None and device.model) or card.model
        fields["memory_mib"] = card.memory_mib or device.memory_mib
        vars(after := copy(device)).update(fields | more)
        self.changes += health.changes(device, after)
        self._rows.append((device, fields | more))
        self._cards.append((device.pk, card))

    def set(self, devices: Iterable[Device], fields: dict[str, Any]) -> None:
        self._rows += [(device, fields) for device in devices]

    def write(self) -> None:
        if not self._rows:
            return
        # Rows that set the same columns share a statement.
        columns = {name for device, fields in self._rows for name in bulk.differing(device, fields)}
        updates = [
            (device.pk, {name: fields[name] for name in sorted(columns & fields.keys())})
            for device, fields in self._rows
        ]
        with transaction.atomic():
            bulk.update(Device, updates)
            history.add([(pk, self.now, card.reading) for pk, card in self._cards], self.now)
            history.thin([pk for pk, _ in self._cards], self.now)
            bulk.create(Change, self.changes)
        for device, fields in self._rows:
            vars(device).update(fields)
