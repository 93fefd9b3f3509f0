from typing import Literal, cast

from django.db import models
from django.urls import reverse
from django.utils import timezone

from jobs.models.upload import Upload


class HistoryImport(models.Model):
    """An uploaded file of past jobs, on its way into the ledger."""

    class Step(models.TextChoices):
        CHECKING = "checking", "Being checked"
        REFUSED = "refused", "Refused"
        CHECKED = "checked", "Checked, not imported"
        LOADING = "loading", "Being imported"
        DONE = "done", "Imported"

    BUSY = (Step.CHECKING, Step.LOADING)
    ORDERS = {"": "As the file shows", "dmy": "Day first", "mdy": "Month first"}

    upload = models.ForeignKey(Upload, models.SET_NULL, null=True, related_name="+")
    name = models.CharField(max_length=255)
    date_order = models.CharField(max_length=3, choices=ORDERS, blank=True)
    by = models.CharField(max_length=150)
    at = models.DateTimeField(default=timezone.now)
    step = models.CharField(max_length=10, choices=Step, default=Step.CHECKING)
    preview = models.JSONField(default=dict)
    loaded = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["-id"]

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse("import", args=[self.pk])

    @property
    def order(self) -> Literal["dmy", "mdy"] | None:
        return cast(Literal["dmy", "mdy"] | None, self.date_order or None)
