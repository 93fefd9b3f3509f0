"""Nodes and their devices, as last seen."""

from datetime import datetime

from django.db import models
from django.db.models.functions import Coalesce, NullIf
from django.urls import reverse
from django.utils import timezone

from devices.models.cluster import STALE_AFTER, Cluster
from devices.node_states import DOWN, NodeState
from devices.plugins.base import GPU, Card, Fault, Process, Reading
from devices.topology import Topology, merged

# The fields of a node that its scheduler no longer lists.
GONE: dict[str, object] = {
    "state": NodeState.GONE,
    "reported_state": "",
    "address": "",
    "used": {},
    "problem": "",
    "silent_since": None,
}

# `Device.charged_model`, for queries.
CHARGED_MODEL = Coalesce(NullIf("slot_type", models.Value("")), "model")


class Drainable(models.Model):
    """Only `devices.drains` changes these."""

    drained_at = models.DateTimeField(null=True)
    drained_by = models.CharField(max_length=150, blank=True)
    drain_reason = models.CharField(max_length=200, blank=True)

    class Meta:
        abstract = True


class Node(Drainable):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=255)
    cpus = models.PositiveIntegerField(default=0)
    memory_mib = models.PositiveIntegerField(default=0)
    state = models.CharField(max_length=30, default="running")  # A `NodeState`.
    problem = models.TextField(blank=True)
    topologies = models.JSONField(default=dict)  # By plugin.

    # The rest is only for nodes of connected clusters, and mirrors `NodeReport`.
    reported_state = models.CharField(max_length=30, blank=True, db_default="", default="")
    address = models.CharField(max_length=300, blank=True)
    labels = models.JSONField(default=list)
    total = models.JSONField(default=dict)
    used = models.JSONField(default=dict)
    runs_docker = models.BooleanField(null=True)
    devices_asked_at = models.DateTimeField(null=True)
    devices_problem = models.TextField(blank=True)
    unlisted_since = models.DateTimeField(null=True)
    # It counts as gone, although its scheduler goes on listing it as down.
    retired = models.BooleanField(db_default=False, default=False)

    # Only where there is no scheduler: what each source last told of it, and since when none has.
    sightings = models.JSONField(default=list, db_default=[])
    silent_since = models.DateTimeField(null=True)

    class Meta:
        ordering = ["cluster", "name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_node_a_name")]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("node", args=[self.pk])

    @property
    def shown_state(self) -> str:
        return self.reported_state or self.state

    @property
    def is_down(self) -> bool:
        return self.state in DOWN

    @property
    def topology(self) -> Topology:
        return merged(Topology(**part) for part in self.topologies.values())

    @property
    def free(self) -> dict[str, int]:
        return {name: max(0, total - self.used.get(name, 0)) for name, total in self.total.items()}


class DeviceQuerySet(models.QuerySet["Device"]):
    def installed(self) -> "DeviceQuerySet":
        """What jobs could be given if every card were well, back and left alone."""
        return self.filter(retired=False, unusable="", sliced=False)

    def usable(self) -> "DeviceQuerySet":
        """What a new job may be given, once no other job holds it."""
        return self.installed().filter(
            models.Q(parent=None) | models.Q(parent__unfit="", parent__drained_at=None),
            missing_since=None,
            unfit="",
            drained_at=None,
            outside_since=None,
            node__state="running",
            node__drained_at=None,
        )


class Device(Drainable):
    """Known by UUID: index, minor number and CUDA's order all differ, and change on reboot."""

    uuid = models.CharField(max_length=255, unique=True)
    node = models.ForeignKey(Node, models.CASCADE, related_name="devices")
    plugin = models.CharField(max_length=100)
    resource = models.CharField(max_length=100)
    model = models.CharField(max_length=200)
    index = models.PositiveIntegerField(null=True)
    minor = models.PositiveIntegerField(null=True)
    memory_mib = models.PositiveIntegerField(null=True)
    simulated = models.BooleanField(default=False)
    unusable = models.TextField(blank=True)
    sliced = models.BooleanField(default=False)  # Jobs get its slices, never the card itself.
    parent = models.ForeignKey("self", models.CASCADE, null=True, related_name="slices")
    share = models.FloatField(default=1)  # The part of a card that is charged for it.
    details = models.JSONField(default=dict)  # The plugin's own notes.
    missing_since = models.DateTimeField(null=True)
    retired = models.BooleanField(default=False)  # Missing, and not expected back.
    # The cluster's id for the work that held it at the last reading.
    application = models.CharField(max_length=100, blank=True)
    sharers = models.JSONField(default=list, db_default=[])  # The ids of other work that did too.

    # Only where its scheduler knows it by its place in the node's list, and by a type of its own.
    slot = models.PositiveIntegerField(null=True)
    slot_type = models.CharField(max_length=200, blank=True, default="", db_default="")
    # Empty while `uuid` is a stand-in. With several, the card is in one of them, maybe not `slot`.
    possible_slots = models.JSONField(default=list, db_default=[])
    # On a cluster with a scheduler, when a source of readings last listed it.
    sourced_at = models.DateTimeField(null=True)

    # Where there is no scheduler, and null elsewhere: who was on it at the last reading. Each is a
    # source's `Holder`, with `since` in Unix time. One with no id is a Unix user.
    holders = models.JSONField(null=True)

    read_at = models.DateTimeField(null=True)
    utilization = models.FloatField(null=True)
    memory_used_mib = models.PositiveIntegerField(null=True)
    temperature_c = models.FloatField(null=True)
    power_w = models.FloatField(null=True)
    # Lists of `Process` and `Fault`. Null processes are not reported, as opposed to none.
    processes = models.JSONField(null=True)
    faults = models.JSONField(default=list)

    # What `devices.health` makes of the readings.
    unfit = models.TextField(blank=True)
    outside_since = models.DateTimeField(null=True)
    outside_users = models.JSONField(default=list)  # Unix users. "" is one that cannot be told.
    quiet_since = models.DateTimeField(null=True)

    objects = DeviceQuerySet.as_manager()

    class Meta:
        ordering = ["node_id", "resource", "index", "uuid"]

    def __str__(self) -> str:
        return self.uuid

    def get_absolute_url(self) -> str:
        return reverse("device", args=[self.pk])

    @property
    def label(self) -> str:
        """What to call it among its node's devices today. Unlike the UUID, this can change."""
        kind = "GPU" if self.resource == GPU else self.resource
        if self.plugin == "amd":  # Each vendor counts from 0, and a machine may have both.
            kind = f"AMD {kind}"
        name = kind if self.index is None else f"{kind} {self.index}"
        return f"Slice of {name}" if self.parent_id else name

    @property
    def charged_model(self) -> str:
        """A scheduler's own records know only its type, and the ledger needs one name for both."""
        return self.slot_type or self.model

    @property
    def is_unnamed(self) -> bool:
        """It is a slot, and nothing has told which card is in it."""
        return self.slot is not None and not self.possible_slots

    @property
    def is_unmeasured(self) -> bool:
        """It is a slot that nothing reads, which is no fault."""
        return self.slot is not None and not self.read_at

    @property
    def is_sourced(self) -> bool:
        """A source lists it now, and is believed before its scheduler and before any job."""
        return bool(self.sourced_at and timezone.now() - self.sourced_at <= STALE_AFTER)

    @property
    def is_stale(self) -> bool:
        return self.is_stale_at(timezone.now())

    def is_stale_at(self, now: datetime) -> bool:
        return now - self.read_at > STALE_AFTER if self.read_at else self.slot is None

    @property
    def is_unknown(self) -> bool:
        """Where no scheduler tells what is held, only a reading can show that a card is free."""
        if self.holders is None:
            return False
        is_told = self.utilization is not None or self.memory_used_mib is not None
        has_news = is_told or self.sliced or self.holders
        return bool(self.node.silent_since or self.is_stale or not has_news)

    @property
    def reading(self) -> Reading:
        listed = self.processes
        return Reading(
            self.utilization,
            self.memory_used_mib,
            self.temperature_c,
            self.power_w,
            processes=None if listed is None else tuple(Process(**each) for each in listed),
            faults=tuple(Fault(**each) for each in self.faults),
        )

    def as_card(self) -> Card:
        return Card(
            self.uuid,
            self.model,
            self.resource,
            self.index,
            self.minor,
            self.memory_mib,
            simulated=self.simulated,
            unusable=self.unusable,
            sliced=self.sliced,
            parent=self.parent.uuid if self.parent else "",
            share=self.share,
            details=self.details,
            reading=self.reading,
        )
