"""What was read from a job's metrics files. All of it can be read again from the outputs."""

from django.db import models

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
    problem = models.TextField(blank=True)

    def __str__(self) -> str:
        return self.path


class Curve(models.Model):
    """One metric's thinned points from one file."""

    file = models.ForeignKey(MetricFile, models.CASCADE, related_name="curves")
    name = models.CharField(max_length=200)
    points = models.BinaryField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["file", "name"], name="one_curve")]

    def __str__(self) -> str:
        return self.name
