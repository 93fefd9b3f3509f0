from typing import Literal, cast

from django.db import models
from django.urls import reverse
from django.utils import timezone

from jobs.models.upload import Upload


class HistoryImport(models.Model):
    """A file of past jobs, from the page or the command line, and what became of it."""

    class Step(models.TextChoices):
        CHECKING = "checking", "Being checked"
        REFUSED = "refused", "Refused"
        CHECKED = "checked", "Checked, not imported"
        LOADING = "loading", "Being imported"
        UNFINISHED = "unfinished", "Not finished"  # The command is at work, or was stopped.
        DONE = "done", "Imported"
        REMOVING = "removing", "Being removed"
        REMOVED = "removed", "Removed"

    class Corrections(models.TextChoices):
        """What to do with earlier jobs that rows of this file seem to correct."""

        REPLACE = "replace"
        KEEP = "keep"

    BUSY = (Step.CHECKING, Step.LOADING, Step.REMOVING)  # In a worker's hands.
    ORDERS = {"": "As the file shows", "dmy": "Day first", "mdy": "Month first"}

    upload = models.ForeignKey(Upload, models.SET_NULL, null=True, related_name="+")
    name = models.CharField(max_length=255)
    date_order = models.CharField(max_length=3, choices=ORDERS, blank=True)
    by = models.CharField(max_length=150)
    at = models.DateTimeField(default=timezone.now)
    step = models.CharField(max_length=10, choices=Step, default=Step.CHECKING)
    preview = models.JSONField(default=dict)
    loaded = models.PositiveIntegerField(default=0)
    corrections = models.CharField(max_length=10, choices=Corrections, blank=True)
    # Whether its lines point to it. If not, only its file tells which they are.
    marks_lines = models.BooleanField(default=True)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("import", args=[self.pk])

    @property
    def can_be_removed(self) -> bool:
        is_known = self.marks_lines or self.upload_id is not None
        return is_known and self.step in (self.Step.DONE, self.Step.UNFINISHED)

    @property
    def order(self) -> Literal["dmy", "mdy"] | None:
        return cast(Literal["dmy", "mdy"] | None, self.date_order or None)
