from django.contrib.auth.models import User
from django.db import models

from jobs.models import Team


class Invitation(models.Model):
    """A link that works once. It makes an account, or sets the password of `user`."""

    token_sha256 = models.CharField(max_length=64, unique=True)
    user = models.ForeignKey(User, models.CASCADE, null=True, related_name="invitations")
    team = models.ForeignKey(Team, models.CASCADE, null=True, related_name="invitations")
    is_lead = models.BooleanField(default=False)
    is_admin = models.BooleanField(default=False)
    created_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        role = "admin" if self.is_admin else "lead" if self.is_lead else "member"
        return f"{role} in {self.team}" if self.team else role

    @property
    def is_first_admin(self) -> bool:
        return self.is_admin and not self.created_by_id
