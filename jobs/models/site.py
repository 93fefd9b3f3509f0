"""What admins set up for every job."""

import os
from pathlib import Path

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models

from jobs.models.team import Team
from jobs.runner.search_paths import entries_of
from jobs.spec.variables import check_variable_name

DEFAULT_ENVIRONMENT = "default"


class Environment(models.Model):
    name = models.CharField(max_length=100, unique=True)
    path = models.CharField("folder", max_length=1000)
    teams = models.ManyToManyField(Team, related_name="+", blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def allowed_teams(self) -> frozenset[Team] | None:
        """Its own limit, or None. `jobs.files.places` adds that of the folder that it lies in."""
        return frozenset(self.teams.all()) or None

    def clean(self) -> None:
        # A job names it in any case.
        if Environment.objects.filter(name__iexact=self.name).exclude(pk=self.pk).exists():
            raise ValidationError({"name": "An environment has this name already."})
        if not self.path:
            return
        folder = Path(self.path)
        if not folder.is_absolute() or not os.path.exists(folder / "bin" / "python"):
            problem = "Give the full path of a conda or venv folder: one that holds bin/python."
            raise ValidationError({"path": problem})
        folder = folder.resolve()
        if folder == Path("/") or folder.is_relative_to(settings.HOME):
            raise ValidationError({"path": "Tasks may not read this folder. Choose another."})
        self.path = str(folder)


class Variable(models.Model):
    name = models.CharField(max_length=200, unique=True)
    value = models.CharField(max_length=4000, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    def clean(self) -> None:
        try:
            check_variable_name(self.name)
        except ValueError as error:
            raise ValidationError({"name": str(error)}) from None
        if self.value.startswith(('"', "'")) and entries_of(self.name, self.value.strip("\"'")):
            raise ValidationError({"value": "Leave out the quotes. They would be kept."})
        entries = {each.rstrip("/") for each in entries_of(self.name, self.value) or ()}
        if self.name == "PATH" and not entries & {"$PATH", "/usr/bin", "/bin"}:
            problem = "With this, no job would find ls or any other program. End it with :$PATH."
            raise ValidationError({"value": problem})
