import uuid
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db import models

from jobs.models.team import Team

SCHEME = "upload://"


class UploadQuerySet(models.QuerySet["Upload"]):
    def visible_to(self, user: User) -> "UploadQuerySet":
        """One's own files, and those of any job that one can see."""
        if user.is_superuser:
            return self.all()
        shared = models.Q(jobs__team__in=Team.objects.of(user)) | models.Q(jobs__owner=user)
        return self.filter(models.Q(owner=user) | shared).distinct()

    def at(self, uri: str) -> "Upload | None":
        try:
            return self.filter(pk=uuid.UUID(uri[len(SCHEME) :])).first()
        except ValueError:
            return None


class Upload(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    owner = models.ForeignKey(User, models.PROTECT, related_name="uploads")
    name = models.CharField(max_length=255)
    size = models.PositiveBigIntegerField()
    sha256 = models.CharField(max_length=64)
    created_at = models.DateTimeField(auto_now_add=True)

    objects = UploadQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def uri(self) -> str:
        return f"{SCHEME}{self.id.hex}"

    @property
    def path(self) -> Path:
        return Path(settings.HOME, "uploads", self.sha256)
