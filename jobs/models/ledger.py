from django.contrib.auth.models import User
from django.db import models

from devices.models import Device
from jobs.models.job import Job, State, Task
from jobs.models.team import Team


class AllocationQuerySet(models.QuerySet["Allocation"]):
    def visible_to(self, user: User) -> "AllocationQuerySet":
        if user.is_superuser:
            return self.all()
        own = models.Q(user=user) | models.Q(team__in=Team.objects.of(user))
        if Team.objects.managed_by(user).exists():
            # Nobody knows whose team these belong to, and finding that out is a lead's work.
            own |= models.Q(team=None) & ~models.Q(application="")
        return self.filter(own)

    def open(self) -> "AllocationQuerySet":
        return self.filter(ended_at=None)


class Allocation(models.Model):
    """One line of the ledger: a span during which someone held a device, or a count of them.

    Names are stamped at the time, so that nothing that happens later changes a past total.
    """

    job = models.ForeignKey(Job, models.SET_NULL, null=True, related_name="allocations")
    task = models.ForeignKey(Task, models.SET_NULL, null=True, related_name="allocations")
    device = models.ForeignKey(Device, models.SET_NULL, null=True, related_name="allocations")
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="allocations")
    team = models.ForeignKey(Team, models.SET_NULL, null=True, related_name="allocations")
    user_name = models.CharField(max_length=150)
    team_name = models.CharField(max_length=100, blank=True)
    cluster_name = models.CharField(max_length=50)
    resource = models.CharField(max_length=100)
    model = models.CharField(max_length=200, blank=True)
    count = models.FloatField(default=1)
    # The cluster's id for the grant. Empty where the portal itself handed the device out.
    grant = models.CharField(max_length=100, blank=True)
    # Only for a YARN application that was not started here.
    application = models.CharField(max_length=100, blank=True, db_index=True)

    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, db_index=True)
    outcome = models.CharField(max_length=20, default=State.RUNNING)
    estimated = models.BooleanField(default=False)
    simulated = models.BooleanField(default=False)

    objects = AllocationQuerySet.as_manager()

    class Meta:
        constraints = [
            # A cluster's own grants can reach us out of order, so this binds only ours.
            models.UniqueConstraint(
                fields=["device"],
                condition=models.Q(ended_at=None, grant=""),
                name="one_open_allocation_a_device",
            ),
            models.CheckConstraint(
                condition=models.Q(ended_at__gte=models.F("started_at")), name="no_negative_span"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.count:g} {self.resource} for {self.user_name}"
