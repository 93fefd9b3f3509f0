"""Where jobs run, and how the portal reaches it."""

from datetime import datetime, timedelta

from django.db import models
from django.utils import timezone

STALE_AFTER = timedelta(seconds=90)


class ClusterQuerySet(models.QuerySet["Cluster"]):
    def in_service(self) -> "ClusterQuerySet":
        return self.filter(retired_at=None)

    def default_first(self) -> "ClusterQuerySet":
        return self.order_by("-is_default", "engine", "name")

    def named_or_default(self, name: str | None) -> "Cluster | None":
        # Not by a query, as what is typed may hold what a database refuses.
        return next((each for each in self.default_first() if name in (None, each.name)), None)


class Cluster(models.Model):
    name = models.SlugField(unique=True)
    engine = models.CharField(max_length=20)  # Its kind, which only `jobs.engines.registry` knows.
    config = models.JSONField(default=dict, blank=True)  # The values of that kind's `Config`.
    is_default = models.BooleanField(default=False)
    polled_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True)
    # It is kept only for its past jobs, and nothing asks it anything.
    retired_at = models.DateTimeField(null=True, editable=False)
    has_simulated_devices = models.BooleanField("its devices are stand-ins", default=False)
    is_simulated = models.BooleanField(default=False, editable=False)  # The demo's.
    # The `Inventory` of the last poll that it answered, less the nodes.
    facts = models.JSONField(null=True, editable=False)
    applications_read_at = models.DateTimeField(null=True, editable=False)

    objects = ClusterQuerySet.as_manager()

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
    def shows_simulation(self) -> bool:
        return self.is_simulated or self.has_simulated_devices

    @property
    def is_stale(self) -> bool:
        return not self.polled_at or timezone.now() - self.polled_at > STALE_AFTER

    @property
    def answered_at(self) -> datetime | None:
        return max(filter(None, (self.polled_at, self.applications_read_at)), default=None)

    @property
    def is_silent(self) -> bool:
        """It fails its polls, and for longer than a failover takes."""
        at = self.answered_at
        return bool(self.problem) and (not at or timezone.now() - at > STALE_AFTER)
