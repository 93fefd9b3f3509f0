"""Brings a job's curves up to date with its metrics files, reading only what is new."""

import logging
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from django.db import DatabaseError, transaction

from devices.errors import NotFound, Refused, Unreachable
from devices.locks import lock
from devices.statements import precompiled
from jobs.engines.outputs import Outputs
from jobs.models import Curve, Job, MetricFile, State
from jobs.results.metrics import points, records
from jobs.results.metrics.curves import inherit, series_of, summarize
from jobs.results.metrics.events import parse_events
from jobs.results.metrics.formats import Format, format_of, source_of
from jobs.results.metrics.joining import INHERITED
from jobs.results.metrics.points import Sample, Series
from jobs.results.metrics.search import find_files
from jobs.results.reading import answers_promptly, outputs_of
from jobs.runner.store import Item

PIECE_BYTES = 1 << 20
FINGERPRINT_BYTES = 1024
WORKER_SECONDS = 3
REQUEST_SECONDS = 0.3
HANDOVER_SECONDS = 60
MAX_FILE_BYTES = 16 << 30
MAX_STATE_BYTES = 32 << 20  # It is parsed whole.
MAX_CURVES = 1000
MAX_FILE_POINTS = 400_000  # All of a file's curves are in memory at once.
MAX_NAME_LENGTH = 200
TOO_MANY = (
    f"Some metrics are left out: a job has at most {MAX_CURVES:,} curves, "
    f"with printable names of up to {MAX_NAME_LENGTH} characters."
)

log = logging.getLogger(__name__)
_files_of = precompiled(lambda job: MetricFile.objects.filter(job=job))


def follow_metrics(cluster_id: int) -> None:
    """Read a cluster's running jobs one by one, so that a silent cluster blocks one thread."""
    running = Job.objects.unfinished().filter(state__in=(State.RUNNING, State.STOPPING))
    silent: set[str] = set()  # Accounts. One may be a home that hangs; more are the cluster.
    with lock(f"follow-metrics-{cluster_id}", wait=False) as held:
        for job in running.filter(cluster=cluster_id).select_related("cluster") if held else ():
            try:
                if job.run_as not in silent and len(silent) < 2:
                    read_metrics(job)
            except Unreachable:
                silent.add(job.run_as)
            except Refused as error:
                log.info("Could not read the metrics of job %s: %s", job.pk, error)


def is_settled(job: Job) -> bool:
    """Whether its curves will never change again."""
    if job.cluster.is_simulated:
        return True
    return bool(job.ended_at) and not job.attempts.filter(tidied=False).exists()


def read_metrics_if_quick(job: Job) -> None:
    """Read new metrics within a request, if that takes only a moment."""
    if job.started_at and answers_promptly(job) and not is_settled(job):
        with suppress(Refused, Unreachable):
            read_metrics(job, REQUEST_SECONDS, thorough=False)


def read_before_attempt(job: Job) -> None:
    """Call before a retry starts, since it may add to a file or replace it."""
    try:
        read_metrics(job, HANDOVER_SECONDS, thorough=True)
    except (Unreachable, DatabaseError):
        raise
    except Exception:  # A curve is not worth the job.
        log.exception("The metrics of job %s could not be read", job.pk)


def read_metrics(job: Job, seconds: float = WORKER_SECONDS, thorough: bool | None = None) -> bool:
    """Read what is new, for up to `seconds`. Return False if there is more."""
    if thorough is None and job.ended_at:
        thorough = True
    with lock(f"metrics-{job.pk}", wait=bool(job.ended_at or thorough)) as held:
        if not held:
            return False
        outputs = outputs_of(job)
        if not _inherit_curves(job, seconds):
            return False
        known = {file.path: file for file in _files_of(job.pk)}
        present = {path for path, file in known.items() if not file.is_gone}
        items = find_files(job, outputs, present, thorough=thorough)
        changed = bool(gone := [known[path].pk for path in present - items.keys()])
        if gone:
            job.metric_files.filter(pk__in=gone).update(is_gone=True, version="")
        deadline, has_read, finished = time.monotonic() + seconds, False, True
        try:
            for path, item in items.items():
                file = known.get(path) or MetricFile(job=job, path=path)
                has_last_line = job.state == State.SUCCEEDED and file.offset < item.size
                if file.version == _version(item) and not has_last_line:
                    continue
                if has_read and time.monotonic() > deadline:
                    return False
                changed, has_read = True, has_read or file.version != _version(item)
                with suppress(NotFound):
                    finished = _Reader(job, file, outputs, item).catch_up(deadline) and finished
        finally:
            if changed:
                _forget_outdated(job)
                summarize(job)
        return finished


def _inherit_curves(job: Job, seconds: float) -> bool:
    """Inherit the curves of the job that it resumes. False while those are not fully read."""
    if not (number := job.spec.get("resume")) or job.metric_files.exists():
        return True
    if earlier := Job.objects.filter(pk=number).select_related("cluster").first():
        with suppress(Refused):
            if not (is_settled(earlier) or read_metrics(earlier, seconds)):
                return False
        if inherit(job, earlier):
            summarize(job)
    return True


def _version(item: Item) -> str:
    return f"{item.size} {item.modified_at}"


def _attempt_at(job: Job, moment: float) -> int:
    """The attempt that wrote a file. Outputs keep their times as they are handed on."""
    launches = job.attempts.exclude(launched_at=None).values_list("number", "launched_at")
    begun = [number for number, at in launches if at and at.timestamp() <= moment]
    return max(begun, default=INHERITED if job.spec.get("resume") else 1)


def _forget_outdated(job: Job) -> None:
    """Delete Trainer's older states, and logs that their own attempt has removed."""
    latest = job.latest_attempt().number
    attempts: dict[int, set[int]] = {}
    for pk, attempt in Curve.objects.filter(file__job=job).values_list("file", "attempt"):
        attempts.setdefault(pk, set()).add(attempt)
    files = sorted(job.metric_files.all(), key=lambda f: (f.modified_at, len(f.path), f.path))
    sources: set[tuple[str, bool]] = set()
    for file in reversed(files):
        own = attempts.get(file.pk, set())
        if format_of(file.path) is Format.TRAINER_STATE:
            # What was inherited stays, to tell it from what a sweep's job has added.
            keys = {(source_of(file.path), attempt <= INHERITED) for attempt in own}
            is_outdated = keys <= sources
            sources |= keys
        else:
            is_outdated = file.is_gone and own <= {latest}
        if is_outdated and file.is_gone:
            file.delete()
        elif is_outdated and own:
            file.curves.all().delete()


@dataclass
class _Reader:
    """Adds what is new in one file to the curves of the attempt that wrote it."""

    job: Job
    file: MetricFile
    outputs: Outputs
    item: Item
    stored: dict[str, Series] = field(default_factory=dict)
    changed: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.format = format_of(self.item.path)
        self.attempt = _attempt_at(self.job, self.item.modified_at)
        others = Curve.objects.filter(file__job=self.job, attempt=self.attempt)
        others = others.exclude(file=self.file.pk)
        if self.format is Format.TRAINER_STATE:  # It takes the place of an older one.
            others = others.exclude(file__path__endswith="trainer_state.json")
        self.room = MAX_CURVES - others.count()
        self.earlier: dict[str, Curve] = {}
        for curve in self.file.curves.order_by("attempt") if self.file.pk else ():
            if curve.attempt == self.attempt:
                self.stored[curve.name] = series_of(curve)
            elif curve.attempt < self.attempt:
                self.earlier[curve.name] = curve

    def catch_up(self, deadline: float) -> bool:
        """Read to the file's end and save. Return False if the time ran out."""
        is_state = self.format is Format.TRAINER_STATE
        finished = self._read_state() if is_state else self._read_piece()
        while not finished and time.monotonic() < deadline:
            finished = self._read_piece()
        self.file.version = _version(self.item) if finished else ""
        self.file.modified_at, self.file.is_gone = self.item.modified_at, False
        self._save()
        return finished

    def _read_state(self) -> bool:
        self.file.offset, self.file.problem = self.item.size, ""
        if self.item.size > MAX_STATE_BYTES:
            self.file.problem = f"It is over {MAX_STATE_BYTES >> 20} MiB, and is not read."
            return True
        try:
            document = self.outputs.read_output(self.item.path, 0, self.item.size)
            samples = records.parse_trainer_state(document)
        except ValueError:  # It is being written, or the save was cut short. An older one stands.
            return True
        self.stored, self.earlier = {}, {}
        self._add(samples)
        return True

    def _read_piece(self) -> bool:
        """Read the next piece. Return whether it was the last."""
        file = self.file
        # In one read with the bytes before it, since Lightning rewrites its file for a new column.
        overlap = min(file.offset, FINGERPRINT_BYTES)
        data = self._read(file.offset - overlap, overlap + PIECE_BYTES)
        if not file.offset or zlib.crc32(data[:overlap]) != file.fingerprint:
            self.stored, self.earlier, self.changed = {}, {}, set()
            if file.offset:
                data = self._read(0, PIECE_BYTES)
            file.offset, file.problem, file.header, overlap = 0, "", "", 0
        parsed = self._parse(data[overlap:])
        file.offset += parsed.used
        start = max(file.offset - FINGERPRINT_BYTES, 0)
        if (end := overlap + parsed.used) <= len(data):
            file.fingerprint = zlib.crc32(data[end - (file.offset - start) : end])
        else:  # A long event was stepped over.
            file.fingerprint = zlib.crc32(self._read(start, file.offset - start))
        if parsed.header and not file.header:
            file.problem = ""
        file.problem, file.header = file.problem or parsed.problem, parsed.header
        if self.format is Format.CSV and file.offset and not file.header:
            file.problem = records.NO_HEADER
        self._add(parsed.samples)
        if file.offset > MAX_FILE_BYTES:
            file.problem = f"Only its first {MAX_FILE_BYTES >> 30} GiB are read."
        return not parsed.used or file.offset >= min(self.item.size, MAX_FILE_BYTES + 1)

    def _read(self, offset: int, length: int) -> bytes:
        # HDFS refuses an offset past the end, as that of a file that has shrunk may be.
        is_within = offset < self.item.size
        return self.outputs.read_output(self.item.path, offset, length) if is_within else b""

    def _parse(self, piece: bytes) -> records.Parsed:
        if self.format is Format.EVENTS:
            return parse_events(piece)
        if self.format is Format.CSV:
            is_whole = self.job.state == State.SUCCEEDED and len(piece) < PIECE_BYTES
            return records.parse_csv(piece, self.file.header, is_whole=is_whole)
        parsed = records.parse_json_lines(piece, is_sure=self.format is Format.JSON_LINES)
        may_be_table = self.format is Format.UNSURE and not self.item.path.lower().endswith("json")
        if self.file.header or (may_be_table and not (parsed.samples or self.stored)):
            table = records.parse_csv(piece, self.file.header)
            return table if table.header else parsed
        return parsed

    def _add(self, samples: Iterable[Sample]) -> None:
        for sample in samples:
            if (series := self.stored.get(sample.name)) is None:
                if len(self.stored) >= self.room or not _is_name(sample.name):
                    self.file.problem = self.file.problem or TOO_MANY
                    continue
                series = self.stored[sample.name] = Series()
                earlier = self.earlier.get(sample.name)
                if earlier and (sample.step, sample.epoch) == (None, None):
                    sample = sample._replace(step=points.unpack(earlier.points)[-1][0] + 1)
            series.add(sample)
            self.changed.add(sample.name)
        for name in self.changed:
            limit = min(points.KEPT_POINTS, MAX_FILE_POINTS // len(self.stored))
            self.stored[name].points = points.thin(self.stored[name].points, limit)

    def _save(self) -> None:
        file, attempt = self.file, self.attempt
        curves = [
            Curve(
                file=file,
                name=name,
                attempt=attempt,
                points=points.pack(self.stored[name].points),
                counting=self.stored[name].counting,
            )
            for name in self.changed
        ]
        with transaction.atomic():
            file.save()
            unchanged = self.stored.keys() - self.changed
            file.curves.filter(attempt=attempt).exclude(name__in=unchanged).delete()
            Curve.objects.bulk_create(curves)


def _is_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()
