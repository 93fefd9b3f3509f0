from django.contrib.auth.models import User
from django.db import models

from jobs.models.team import Team


class LimitQuerySet(models.QuerySet["Limit"]):
    def on(self, user: User, team: Team | None) -> "LimitQuerySet":
        """Those that bind a job of this user for this team."""
        return self.filter(models.Q(user=user) | models.Q(team=team, user=None))


class Limit(models.Model):
    """Binds the guaranteed jobs of one team, or of one user, on all clusters together."""

    team = models.OneToOneField(Team, models.CASCADE, null=True, related_name="limit")
    user = models.OneToOneField(User, models.CASCADE, null=True, related_name="limit")
    gpus = models.PositiveIntegerField("GPUs at once", null=True, blank=True)

    objects = LimitQuerySet.as_manager()

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=models.Q(team=None) ^ models.Q(user=None), name="a_team_or_a_user"
            )
        ]

    def __str__(self) -> str:
        return f"team {self.team}" if self.team_id else f"user {self.user}"
