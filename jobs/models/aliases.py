from django.contrib.auth.models import User
from django.db import models

from jobs.models.team import Team


class Alias(models.Model):
    """Whose usage a Unix or Hadoop user's is. Unlike `HadoopUser`, it lets nobody run as them."""

    name = models.CharField("Unix or Hadoop user", max_length=150, unique=True)
    user = models.ForeignKey(
        User, models.CASCADE, null=True, blank=True, related_name="+", verbose_name="person"
    )
    # Default: the person's first team.
    team = models.ForeignKey(Team, models.CASCADE, null=True, blank=True, related_name="+")

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name
