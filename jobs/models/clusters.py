"""Who is who on a connected cluster, and what runs there that was not started here."""

from django.contrib.auth.models import User
from django.db import models

from devices.models import Cluster
from jobs.models.team import Team


class ClusterAccount(models.Model):
    """Someone who has no row here is the account of their own name, if the backend allows that."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="accounts")
    user = models.ForeignKey(User, models.CASCADE, related_name="+", verbose_name="person")
    name = models.CharField(max_length=100)

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "user"], name="one_account")]

    def __str__(self) -> str:
        return self.name


class ClusterGroup(models.Model):
    """The team of the work that a cluster books to a group, whoever runs it."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="groups")
    name = models.CharField(max_length=200)  # In small letters.
    team = models.ForeignKey(Team, models.CASCADE, related_name="+")

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["cluster", "name"], name="one_group")]

    def __str__(self) -> str:
        return self.name


class HistoryCursor(models.Model):
    """How much of a cluster's own record of past runs is in the ledger."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="history_cursor")
    begun_at = models.DateTimeField()
    # The runs that ended between these two have been read.
    read_from = models.DateTimeField()
    read_until = models.DateTimeField()
    # After this, records may have arrived late.
    settled_until = models.DateTimeField()
    window = models.DurationField()  # How far back the next reading reaches.
    widest = models.DurationField()  # That the cluster answers for.
    asked_at = models.DateTimeField(null=True)
    problem = models.TextField(blank=True)
    was_partial = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"from {self.read_from} to {self.read_until}"


class OutsideApplication(models.Model):
    """Kept for as long as its scheduler could list it again, so that nothing is charged twice."""

    cluster = models.ForeignKey(Cluster, models.CASCADE, related_name="outside_applications")
    application = models.CharField(max_length=100)
    name = models.CharField(max_length=200)
    user_name = models.CharField(max_length=150)
    group_name = models.CharField(max_length=200, blank=True, default="")
    # Whose it is here, and so who sees its name.
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="+", db_index=False)
    team = models.ForeignKey(Team, models.SET_NULL, null=True, related_name="+", db_index=False)
    queue = models.CharField(max_length=200)
    gpus = models.PositiveIntegerField(null=True)  # Not every scheduler tells.
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True)
    charged_gpu_seconds = models.PositiveBigIntegerField(default=0)
    charged_until = models.DateTimeField()

    class Meta:
        ordering = ["-gpus", "application"]
        constraints = [
            models.UniqueConstraint(fields=["cluster", "application"], name="one_application")
        ]

    def __str__(self) -> str:
        return self.application


class WorkList(models.Model):
    """Everyone's work at a cluster's last poll, as `jobs.clusters.work_lists` packs it."""

    cluster = models.OneToOneField(Cluster, models.CASCADE, related_name="+")
    running = models.BinaryField()
    waiting = models.BinaryField()

    def __str__(self) -> str:
        return f"The work on {self.cluster}"
