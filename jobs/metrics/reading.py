"""Brings a job's curves up to date with its metrics files, reading only what is new."""

import logging
import time
import zlib
from collections import deque
from collections.abc import Iterator, Set
from contextlib import suppress
from itertools import islice
from posixpath import dirname

from django.db import transaction

from devices.errors import NotFound, Refused, Unreachable
from devices.locks import lock
from jobs.engines.folder import Item
from jobs.engines.outputs import Outputs
from jobs.metrics import formats, points
from jobs.metrics.curves import summarize
from jobs.models import Curve, Job, MetricFile, State
from jobs.results import answers_promptly, outputs_of

PIECE_BYTES = 1 << 20
FINGERPRINT_BYTES = 1024
WORKER_SECONDS = 3
REQUEST_SECONDS = 0.3
MAX_FOLDERS = 200
MAX_FILES = 100
MAX_FILE_BYTES = 16 << 30
MAX_CURVES = 1000
MAX_FILE_POINTS = 400_000  # All of a file's curves are in memory at once.
MAX_NAME_LENGTH = 200
TOO_MANY = (
    f"Some metrics are left out: a job has at most {MAX_CURVES:,} curves, "
    f"with printable names of up to {MAX_NAME_LENGTH} characters."
)

log = logging.getLogger(__name__)


def follow_metrics(cluster_id: int) -> None:
    """One job after another, so that a silent cluster ties up one thread."""
    running = Job.objects.unfinished().filter(state__in=(State.RUNNING, State.STOPPING))
    with lock(f"follow-metrics-{cluster_id}", wait=False) as held:
        for job in running.filter(cluster=cluster_id).select_related("cluster") if held else ():
            try:
                read_metrics(job)
            except Unreachable:
                return
            except Refused as error:
                log.info("Could not read the metrics of job %s: %s", job.pk, error)


def is_settled(job: Job) -> bool:
    """Whether its curves will never change again."""
    if job.cluster.is_simulated:
        return True
    return bool(job.ended_at) and not job.attempts.filter(tidied=False).exists()


def read_metrics_if_quick(job: Job) -> None:
    """For whoever asks between a worker's rounds."""
    if job.started_at and answers_promptly(job) and not is_settled(job):
        with suppress(Refused, Unreachable):
            read_metrics(job, REQUEST_SECONDS)


def read_metrics(job: Job, seconds: float = WORKER_SECONDS) -> bool:
    """False if there is more to read than the time allowed."""
    with lock(f"metrics-{job.pk}", wait=bool(job.ended_at)) as held:
        if not held:
            return False
        folder = outputs_of(job)
        known = {file.path: file for file in job.metric_files.all()}
        items = _files_to_read(folder, known.keys())
        if gone := [file.pk for path, file in known.items() if path not in items]:
            with transaction.atomic():
                job.metric_files.filter(pk__in=gone).delete()
                summarize(job)
        deadline, changed, finished = time.monotonic() + seconds, False, True
        try:
            for path, item in items.items():
                file = known.get(path) or MetricFile(job=job, path=path)
                if file.version == _version(item):
                    continue
                if changed and time.monotonic() > deadline:
                    return False
                changed = True
                with suppress(NotFound):
                    finished = _catch_up(file, folder, item, deadline) and finished
        finally:
            if changed:
                summarize(job)
        return finished


def _files_to_read(folder: Outputs, known: Set[str]) -> dict[str, Item]:
    """A file that is known stays so, however many checkpoints come to lie before it."""
    found = {item.printable: item for item in islice(_metrics_files(folder), MAX_FILES)}
    for parent in sorted(set(map(dirname, known - found.keys()))):
        files = (item for item in folder.listing(folder.find_folder(parent)) if not item.is_folder)
        found |= {item.printable: item for item in files if formats.parser_for(item.path)}
    kept = sorted(found, key=lambda path: path not in known)[:MAX_FILES]
    return {path: found[path] for path in kept}


def _metrics_files(folder: Outputs) -> Iterator[Item]:
    """Nearest the top first, since the outputs may also hold a great many samples."""
    pending = deque([""])
    for _ in range(MAX_FOLDERS):
        for item in folder.listing(pending.popleft()) if pending else ():
            if item.is_folder:
                pending.append(item.path)
            elif formats.parser_for(item.path):
                yield item


def _version(item: Item) -> str:
    return f"{item.size} {item.modified_at}"


def _catch_up(file: MetricFile, folder: Outputs, item: Item, deadline: float) -> bool:
    parse = formats.parser_for(item.path)
    assert parse
    if parse is formats.parse_events and not formats.can_parse_events():
        file.problem = formats.NEEDS_EXTRA
        file.save()
        return True

    def fingerprint() -> int:
        start = max(file.offset - FINGERPRINT_BYTES, 0)
        return zlib.crc32(folder.read_output(item.path, start, file.offset - start))

    if not file.offset or fingerprint() != file.fingerprint:  # It was written anew.
        file.offset, file.problem, stored = 0, "", {}
    else:
        stored = {curve.name: points.unpack(curve.points) for curve in file.curves.all()}
    room = MAX_CURVES - Curve.objects.filter(file__job=file.job).exclude(file=file.pk).count()
    changed: set[str] = set()
    finished = False
    while not finished:
        parsed = parse(folder.read_output(item.path, file.offset, PIECE_BYTES))
        for name, step, value in parsed.values:
            if name not in stored:
                if len(stored) >= room or not _is_name(name):
                    parsed.problem = TOO_MANY
                    continue
                stored[name] = []
            points.add(stored[name], step, value)
            changed.add(name)
        for name in changed:
            limit = min(points.KEPT_POINTS, MAX_FILE_POINTS // len(stored))
            stored[name] = points.thin(stored[name], limit)
        file.offset += parsed.used
        file.problem = file.problem or parsed.problem
        if file.offset > MAX_FILE_BYTES:
            file.problem = f"Only its first {MAX_FILE_BYTES >> 30} GiB are read."
        finished = not parsed.used or file.offset >= min(item.size, MAX_FILE_BYTES + 1)
        if time.monotonic() > deadline:
            break
    file.fingerprint, file.version = fingerprint(), _version(item) if finished else ""
    _save(file, stored, changed)
    return finished


def _is_name(name: str) -> bool:
    # Protobuf gives bytes for a tag that is not UTF-8.
    return isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()


def _save(file: MetricFile, stored: dict[str, list[points.Point]], changed: set[str]) -> None:
    packed = {name: points.pack(stored[name]) for name in changed}
    with transaction.atomic():
        file.save()
        file.curves.exclude(name__in=stored.keys() - changed).delete()
        Curve.objects.bulk_create(
            Curve(file=file, name=name, points=data) for name, data in packed.items()
        )
