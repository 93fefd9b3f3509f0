from django.contrib.auth.models import User
from django.db import models
from django.db.models.functions import Lower

NAME_TAKEN = "A team has this name already."


class TeamQuerySet(models.QuerySet["Team"]):
    def of(self, user: User) -> "TeamQuerySet":
        """In the order joined: the first is the user's default."""
        return self.filter(memberships__user=user).order_by("memberships__id")

    def named(self, name: str) -> "Team | None":
        """In any letter case. `iexact` would know that of only ASCII letters in SQLite."""
        name = name.strip()
        alike = [team for team in self if team.name.casefold() == name.casefold()]
        return min(alike, key=lambda team: team.name != name, default=None)

    def visible_to(self, user: User) -> "TeamQuerySet":
        return self.all() if user.is_superuser else self.of(user)

    def managed_by(self, user: User) -> "TeamQuerySet":
        if user.is_superuser:
            return self.all()
        return self.filter(memberships__user=user, memberships__is_lead=True)


class Team(models.Model):
    name = models.CharField(max_length=100)

    objects = TeamQuerySet.as_manager()

    class Meta:
        ordering = ["name"]
        constraints = [
            models.UniqueConstraint(
                Lower("name"),
                name="one_team_a_name",
                violation_error_message=NAME_TAKEN,
            )
        ]

    def __str__(self) -> str:
        return self.name


def manages(user: User, team: Team | None) -> bool:
    """What belongs to no team is managed only by admins."""
    if user.is_superuser:
        return True
    return team is not None and Team.objects.managed_by(user).filter(pk=team.pk).exists()


def manages_any(user: User) -> bool:
    return user.is_superuser or Team.objects.managed_by(user).exists()


class Membership(models.Model):
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    team = models.ForeignKey(Team, models.CASCADE, related_name="memberships")
    is_lead = models.BooleanField(default=False)

    class Meta:
        ordering = ["id"]
        constraints = [models.UniqueConstraint(fields=["user", "team"], name="one_membership")]

    def __str__(self) -> str:
        return f"{self.user} in {self.team}"
