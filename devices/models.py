from datetime import timedelta

from django.db import models
from django.utils import timezone

from devices.plugins.base import Card

STALE_AFTER = timedelta(seconds=90)


class Cluster(models.Model):
    class Engine(models.TextChoices):
        LOCAL = "local", "This machine"
        YARN = "yarn", "Hadoop YARN"
        SIMULATED = "simulated", "Simulated"

    name = models.SlugField(unique=True)
    engine = models.CharField(max_length=20, choices=Engine)
    is_default = models.BooleanField(default=False)
    polled_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True)

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                fields=["is_default"], condition=models.Q(is_default=True), name="one_default"
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_local(self) -> bool:
        return self.engine == self.Engine.LOCAL

    @property
    def is_simulated(self) -> bool:
        return self.engine == self.Engine.SIMULATED

    @property
    def is_stale(self) -> bool:
        return not self.polled_at or timezone.now() - self.polled_at > STALE_AFTER


class Node(models.Model):
    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="nodes")
    name = models.CharField(max_length=255)
    cpus = models.PositiveIntegerField(default=0)
    memory_mib = models.PositiveIntegerField(default=0)
    state = models.CharField(max_length=30, default="running")
    problem = models.TextField(blank=True)

    class Meta:
        ordering = ["cluster", "name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_node_a_name")]

    def __str__(self) -> str:
        return self.name


class DeviceQuerySet(models.QuerySet["Device"]):
    def usable(self) -> "DeviceQuerySet":
        return self.filter(missing_since=None, unusable="", node__state="running")


class Device(models.Model):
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
    missing_since = models.DateTimeField(null=True)

    read_at = models.DateTimeField(null=True)
    utilization = models.FloatField(null=True)
    memory_used_mib = models.PositiveIntegerField(null=True)
    temperature_c = models.FloatField(null=True)
    power_w = models.FloatField(null=True)

    objects = DeviceQuerySet.as_manager()

    class Meta:
        ordering = ["node_id", "resource", "index", "uuid"]

    def __str__(self) -> str:
        return self.uuid

    @property
    def is_stale(self) -> bool:
        return not self.read_at or timezone.now() - self.read_at > STALE_AFTER

    def as_card(self) -> Card:
        return Card(self.uuid, self.model, self.resource, self.index, self.minor, self.memory_mib)
