from django.contrib.auth.models import User
from django.db import models
from django.utils import timezone

from jobs.models.team import Team


class LimitQuerySet(models.QuerySet["Limit"]):
    def on(self, user: User, team: Team | None) -> "LimitQuerySet":
        """Those that bind a job of this user for this team."""
        return self.filter(models.Q(user=user) | models.Q(team=team, user=None))

    def visible_to(self, user: User) -> "LimitQuerySet":
        """Not a teammate's: their hours include those for other teams."""
        if user.is_superuser:
            return self.all()
        return self.filter(models.Q(user=user) | models.Q(team__in=Team.objects.of(user)))


class Limit(models.Model):
    """Binds the guaranteed jobs of one team, or of one user, on all clusters together."""

    team = models.OneToOneField(Team, models.CASCADE, null=True, related_name="limit")
    user = models.OneToOneField(User, models.CASCADE, null=True, related_name="limit")
    gpus = models.PositiveIntegerField("GPUs at once", null=True, blank=True)
    monthly_gpu_hours = models.FloatField("GPU-hours a month", null=True, blank=True)
    enforced = models.BooleanField("hold guaranteed jobs once the budget is spent", default=False)
    # The end of the month in which an enforced budget was last found spent.
    spent_until = models.DateTimeField(null=True)

    objects = LimitQuerySet.as_manager()

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=models.Q(team=None) ^ models.Q(user=None), name="a_team_or_a_user"
            )
        ]

    def __str__(self) -> str:
        return f"team {self.team}" if self.team_id else f"user {self.user}"

    @property
    def whose(self) -> Team | User:
        whose = self.team or self.user
        assert whose
        return whose

    @property
    def is_spent(self) -> bool:
        return bool(self.spent_until and self.spent_until > timezone.now())

    @property
    def gpus_now(self) -> int | None:
        return 0 if self.is_spent else self.gpus


class IdlePolicy(models.Model):
    """At most one row. Without it, idle jobs are left alone."""

    warn_after = models.DurationField()
    stop_after = models.DurationField(null=True)  # Counted from the warning.

    def __str__(self) -> str:
        return f"warn after {self.warn_after}"
