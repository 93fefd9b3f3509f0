"""Finds which of a node's slots our tasks hold, and records what their runners saw of them.

A runner's word comes from a folder that the job's own user can write. The scheduler's poll is
believed before it, and it never changes a card that the poll gives to other work.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, replace

from django.db import transaction

from devices.models import Device
from devices.plugins.base import GPU
from jobs.clusters.measuring import Readings
from jobs.clusters.polling import writing_nodes
from jobs.clusters.proving_cards import Seating, Witness
from jobs.clusters.slots import UNREAD, slots_on
from jobs.engines.base import Observation
from jobs.engines.inventory import UNNAMED
from jobs.models import Allocation, Attempt

UUID = re.compile(r"(GPU|MIG)-[\w/-]{1,100}", re.ASCII)

Placed = dict[int, list[Device] | None]  # By task. None while its slots are not known.


def place_tasks(attempt: Attempt, observation: Observation) -> Placed:
    """Those that have GPUs on nodes with slots. Call it outside any transaction."""
    specs = attempt.job.parsed_spec.tasks() if observation.grants else []
    counts: dict[str, dict[int, int]] = defaultdict(dict)
    for grant in observation.grants:
        if count := grant.launched and specs[grant.task].resources.device_counts.get(GPU):
            counts[grant.node][grant.task] = count
    if not counts:
        return {}
    slots = Device.objects.filter(node__cluster=attempt.job.cluster_id, node__name__in=counts)
    devices: dict[str, dict[int, Device]] = defaultdict(dict)
    for device in slots.exclude(slot=None).select_related("node__cluster").order_by():
        devices[device.node.name][device.slot or 0] = device
    placed: Placed = {}
    lines = Allocation.objects.filter(task__attempt=attempt).exclude(device=None)
    before = defaultdict(list)
    for task, device_id in (
        lines.order_by("pk").values_list("task__index", "device") if devices else ()
    ):
        before[task].append(device_id)
    for node, own in devices.items():
        placed |= (on_node := _OnNode(attempt, observation, counts[node], own)).place(before)
        on_node.sort_by_file()
    _record_samples(attempt, observation, placed)
    return placed


@dataclass
class _OnNode:
    attempt: Attempt
    observation: Observation
    counts: dict[int, int]  # How many GPUs each of the attempt's tasks there has.
    devices: dict[int, Device]  # All of the node's, by slot.

    def place(self, before: dict[int, list[int]]) -> Placed:
        """`before` has the devices of each task's lines, which stand unless a poll differs."""
        by_id = {device.pk: device for device in self.devices.values()}
        kept: Placed = {n: [by_id[pk] for pk in before[n] if pk in by_id] for n in self.counts}
        had = {device.slot for own in kept.values() for device in own or ()}
        unknown: Placed = dict.fromkeys(self.counts)
        reports = [self.observation.tasks[n] for n in self.counts]
        has_ended, needed = self.observation.phase == "ended", sum(self.counts.values())
        polled = {n for n, d in self.devices.items() if d.application == self.attempt.application}
        claimed = {n for report in reports for n in report.slots} & self.devices.keys()
        if len(had) == needed and (len(polled) < needed or had <= polled):
            return kept
        if not (has_ended or all(report.started_at for report in reports)):
            return unknown
        if len(polled) >= needed:
            among = claimed if claimed <= polled and len(claimed) >= needed else polled
            self._prove(among, Witness.JOB)
            return self._share(among)
        if len(claimed) < needed or any(before[n] for n in self.counts):
            return unknown
        # It may be over before any poll, and Slurm forgets a job's slots when it ends.
        is_hidden = any(self.devices[n].application == UNNAMED for n in claimed)
        is_proven = self._look_free(claimed) and self._prove(claimed, Witness.UNSEEN_JOB)
        is_all_there_is = has_ended or (is_hidden and self._look_free(claimed))
        return self._share(claimed) if is_proven or is_all_there_is else unknown

    def sort_by_file(self) -> None:
        """Among the slots that the poll gives it, where the scheduler tells each one's file."""
        own = [d for d in self.devices.values() if d.application == self.attempt.application]
        files = {d.minor: d.slot or 0 for d in own if d.minor is not None}
        unsure = {d.uuid for d in own if len(d.possible_slots) > 1}
        samples = filter(None, map(self.observation.samples.get, self.counts))
        for card in (card for sample in samples for card in sample.cards.values()):
            if card.uuid in unsure and card.minor in files and not card.parent:
                self._seat([card.uuid], {files[card.minor]}, Witness.UNSEEN_JOB)

    def _look_free(self, slots: set[int]) -> bool:
        devices, attempt = [self.devices[n] for n in slots], self.attempt
        holders = {work for d in devices for work in (d.application, *d.sharers)}
        holders -= {"", UNNAMED, attempt.application}
        ended = Attempt.objects.filter(job__cluster=attempt.job.cluster_id).exclude(ended_at=None)
        holders -= set(ended.filter(application__in=holders).values_list("application", flat=True))
        return not (holders or Allocation.objects.open().filter(device__in=devices).exists())

    def _found_by(self, task: int) -> list[str]:
        uuids = self.observation.tasks[task].devices.get(GPU) or []
        is_plausible = len(uuids) == self.counts[task] and all(map(UUID.fullmatch, uuids))
        return uuids if is_plausible else []

    def _prove(self, among: set[int], by: Witness) -> bool:
        """Return whether each card that the runners found is now in one of these slots."""
        if uuids := [uuid for task in self.counts for uuid in self._found_by(task)]:
            self._seat(uuids, among, by)
        return set(uuids) <= {self.devices[n].uuid for n in among}

    def _seat(self, uuids: list[str], among: set[int], by: Witness) -> None:
        node = self.devices[min(among)].node
        with writing_nodes(node.cluster), transaction.atomic():
            seating = Seating(node, slots_on(node))
            if self.devices.keys() == seating.devices.keys():
                seating.prove(uuids, among, by)
                self.devices = seating.devices

    def _share(self, among: set[int]) -> Placed:
        """Each task has the cards that it found, and any others in the order of their slots."""
        left = {self.devices[n].uuid: self.devices[n] for n in sorted(among)}
        found = {n: [left.pop(u) for u in self._found_by(n) if u in left] for n in self.counts}
        return {
            n: own + [left.pop(uuid) for uuid in list(left)[: self.counts[n] - len(own)]]
            for n, own in found.items()
        }


def _record_samples(attempt: Attempt, observation: Observation, placed: Placed) -> None:
    """Each is dated when it is first seen, as the node's clock may be wrong."""
    has_ended, ours = observation.phase == "ended", (attempt.application, UNNAMED)
    if not (placed and (observation.samples or has_ended)):
        return
    with writing_nodes(attempt.job.cluster):
        readings, ids = Readings(), {d.pk: n for n, own in placed.items() for d in own or ()}
        for device in Device.objects.filter(pk__in=ids).exclude(slot=None):
            sample, fields = observation.samples.get(ids[device.pk]), dict[str, object]()
            is_needed = not (device.is_sourced or device.missing_since)
            card = sample.cards.get(device.uuid) if sample and is_needed else None
            if sample and card and not has_ended and device.application in ours:
                if device.details.get("sample") != sample.id:
                    # A job raises no alarm: nothing would end it once the job is over.
                    card = replace(
                        card, reading=replace(card.reading, faults=device.reading.faults)
                    )
                    readings.add(device, card, {"details": {"sample": sample.id}})
                continue
            if card and not device.memory_mib:
                fields |= {"model": card.model, "memory_mib": card.memory_mib}
            if has_ended and device.application in ours and not device.sharers:
                fields |= {"application": ""} | ({} if device.is_sourced else UNREAD)
            readings.set([device] if fields else [], fields)
        readings.write()
    for own in placed.values():
        for device in own or ():
            if not device.charged_model:
                device.refresh_from_db(fields=["model"])
