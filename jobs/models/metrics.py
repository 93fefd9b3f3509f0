"""What was read from a job's metrics files."""

from django.db import models
from django.utils import timezone

from jobs.models.job import Job


class Metric(models.Model):
    """The figures leave out NaN and infinities, and are null if there was nothing else."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="metrics")
    name = models.CharField(max_length=400)
    last = models.FloatField(null=True)
    min = models.FloatField(null=True)
    max = models.FloatField(null=True)
    step = models.BigIntegerField(null=True)  # Of `last`.
    diverged = models.BooleanField(default=False)  # Its newest value is NaN or infinite.

    class Meta:
        ordering = ["name"]
        constraints = [models.UniqueConstraint(fields=["job", "name"], name="one_metric")]

    def __str__(self) -> str:
        return self.name


class MetricFile(models.Model):
    """A bookmark: how far the file was read, and what it was like then."""

    job = models.ForeignKey(Job, models.CASCADE, related_name="metric_files")
    path = models.TextField()
    version = models.CharField(max_length=60, blank=True)  # Set once all of it has been read.
    offset = models.BigIntegerField(default=0)
    fingerprint = models.BigIntegerField(default=0)  # Of the bytes just before `offset`.
    header = models.TextField(blank=True, default="")  # Of a table.
    modified_at = models.FloatField(default=0)  # In Unix time.
    is_gone = models.BooleanField(default=False)  # Its curves outlast it.
    problem = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.path


class Curve(models.Model):
    """One metric's thinned points from one file and one attempt."""

    file = models.ForeignKey(MetricFile, models.CASCADE, related_name="curves")
    name = models.CharField(max_length=200)
    attempt = models.IntegerField(default=1)  # Below 1 for what came with `resume`.
    points = models.BinaryField()
    counting = models.JSONField(default=dict)  # How logged steps became those of the points.

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["file", "name", "attempt"], name="one_curve")
        ]

    def __str__(self) -> str:
        return self.name


class MetricSearch(models.Model):
    """For a job with too many outputs to look through in every round."""

    job = models.OneToOneField(Job, models.CASCADE, related_name="+")
    due_at = models.DateTimeField(default=timezone.now)  # Of the next search through them all.
    large_folders = models.JSONField(default=dict)  # Each with the newest folders in it.

    def __str__(self) -> str:
        return f"search of job {self.job_id}"
