"""Joins what was read from each file into a job's curves, and sums each up as a `Metric`."""

import math
import re
from collections.abc import Collection, Iterator

from django.db import transaction

from jobs.metrics import formats, points
from jobs.metrics.points import Point
from jobs.models import Curve, Job, Metric

MAX_SOURCE_LENGTH = 190


def curves_of(job: Job, names: Collection[str] = ()) -> Iterator[tuple[str, list[Point]]]:
    """All of them, or those named."""
    rows = Curve.objects.filter(file__job=job)
    if names:
        rows = rows.filter(name__in={*names, *(n for name in names for n in _stems(name))})
    first_sources: dict[str, str] = {}
    parts: dict[str, list[bytes]] = {}
    found = rows.values_list("file__path", "name", "points")
    for path, name, data in sorted(found, key=lambda row: (_source(row[0]), row[0])):
        # The first source of a name keeps it. The others' curves also say where they are from.
        if first_sources.setdefault(name, source := _source(path)[2]) != source:
            name = f"{name} ({source[-MAX_SOURCE_LENGTH:]})"
        parts.setdefault(name, []).append(bytes(data))
    for name in parts.keys() & names if names else parts:
        joined: list[Point] = []
        for part in map(points.unpack, parts[name]):
            points.add(joined, *part[0])
            joined += part[1:]
        yield name, joined


def _stems(name: str) -> list[str]:
    """What the metric may be called in its file, before its source was added."""
    return [name[: bracket.start()] for bracket in re.finditer(r" \(", name)]


def _source(path: str) -> tuple[bool, bool, str]:
    """In order of precedence. To TensorBoard a run is a folder, with a file for each restart."""
    if formats.parser_for(path) is formats.parse_events:
        return True, "/" in path, path.rpartition("/")[0] or "TensorBoard"
    return False, path != "metrics.jsonl", path


def summarize(job: Job) -> None:
    metrics = [_summary(job, name, curve) for name, curve in curves_of(job)]
    with transaction.atomic():
        job.metrics.all().delete()
        Metric.objects.bulk_create(metrics)


def _summary(job: Job, name: str, curve: list[Point]) -> Metric:
    metric = Metric(job=job, name=name, diverged=not math.isfinite(curve[-1][1]))
    if finite := [point for point in curve if math.isfinite(point[1])]:
        values = [value for _, value in finite]
        (metric.step, metric.last), metric.min, metric.max = finite[-1], min(values), max(values)
    return metric
