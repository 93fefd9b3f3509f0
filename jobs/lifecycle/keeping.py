"""Takes outputs from one attempt to the next, and from a job to one that resumes it."""

from collections.abc import Sequence
from pathlib import Path

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import Exists, OuterRef

from devices.locks import lock
from devices.statements import write
from jobs.clusters.backends import engine_for, traits_of
from jobs.clusters.this_machine import file_cache
from jobs.engines.base import Resume
from jobs.files.origins import earlier_job
from jobs.files.places import Reader
from jobs.files.trimming import export_key
from jobs.models import Attempt, Job, Task
from jobs.results.masking import masked_copy, remember_secrets, words_hidden_from
from jobs.results.metrics.formats import is_log
from jobs.results.reading import outputs_of
from jobs.runner import layout, trees


def keep_outputs(job: Job, attempt: Attempt) -> None:
    """Reduce an ended attempt's folder to what is kept. Call with its lock."""
    engine = engine_for(job)
    if not attempt.prepared_at:
        _carry_over(job, attempt)
    engine.tidy(attempt.folder)
    if job.parsed_spec.resume and job.ended_at and not _has_run(job):
        for name in layout.KEPT:  # They are only a copy of the earlier job's.
            engine.remove(f"{attempt.folder}/{name}")


def finish_keeping(job: Job) -> Attempt:
    """For an ended job, without waiting for a worker. Return the attempt that has the outputs."""
    latest = job.latest_attempt()
    if not latest.prepared_at:
        _carry_over(job, latest)
    _tidy_now(job, latest)
    return latest


def carry_on(job: Job, attempt: Attempt) -> Resume | None:
    """Give an attempt the outputs of the one before. Until one has run, `resume` applies."""
    _carry_over(job, attempt)
    if not job.parsed_spec.resume or _has_run(job):
        return None
    earlier, _ = earlier_job(f"job://{job.parsed_spec.resume}", Reader(job.owner, job.team))
    remember_secrets(job, [earlier])
    # A sweep's jobs skip logs. With inherited metrics, they would all rank by the same best value.
    is_beside = (earlier.cluster, earlier.run_as) == (job.cluster, job.run_as)
    if (
        is_beside
        and traits_of(job.cluster).shares_files
        and not words_hidden_from(job.owner, earlier)
    ):
        kept = finish_keeping(earlier).folder
        logs = (item.path for item in outputs_of(earlier).outputs()) if job.sweep_id else ()
        return Resume(Path(kept), skip=sorted(filter(is_log, logs)), is_there=True)
    folder = _outputs_for(job.owner, earlier)
    names = (layout.OUTPUTS, *layout.work_folders(str(folder))) if job.sweep_id else ()
    paths = {path for name in names for path, _ in trees.walk(str(folder / name))}
    return Resume(folder, skip=sorted(filter(is_log, paths)))


def _outputs_for(reader: User, job: Job) -> Path:
    key, margin_mib = export_key(job.pk), settings.MIN_FREE_DISK_MIB
    folder = engine_for(job).export(finish_keeping(job).folder, key, margin_mib)
    if not (words := words_hidden_from(reader, job)):
        return folder
    key = f"{key}.masked-{job.key.hex}-{job.stored_bytes}"  # Deleting some outputs changes that.
    return file_cache().ensure(key, lambda copy: masked_copy(folder, copy, words, margin_mib))


def _carry_over(job: Job, attempt: Attempt) -> None:
    if attempt.number > 1:
        previous = job.attempts.get(number=attempt.number - 1)
        with lock(f"files-{previous.pk}", wait=True):
            if not previous.tidied:
                keep_outputs(job, previous)
            engine_for(job).carry_over(previous.folder, attempt.folder)


def _tidy_now(job: Job, attempt: Attempt) -> None:
    if not attempt.tidied:
        with lock(f"files-{attempt.pk}", wait=True):
            attempt.refresh_from_db(fields=["tidied"])
            if not attempt.tidied:
                keep_outputs(job, attempt)


def _has_run(job: Job) -> bool:
    """With all of an attempt's tasks, since each restores its own files as it starts."""
    unstarted = Task.objects.filter(attempt=OuterRef("pk"), started_at=None)
    return job.attempts.filter(~Exists(unstarted)).exists()


def measure(job: Job) -> None:
    """Delete what is marked as removed, and record the disk space that the rest takes."""
    engine, size = engine_for(job), 0
    if job.log_removed and job.outputs_removed:
        engine.remove(job.latest_attempt().folder.partition("/")[0])
    elif job.log_removed or job.outputs_removed:
        remove_from_attempts(job, ["tasks"] if job.log_removed else layout.KEPT)
    if not job.outputs_removed:
        size += outputs_of(job).disk_use()
    for attempt in () if job.log_removed else job.all_attempts():
        folder = engine.folder(attempt.folder)
        size += sum(map(folder.log_size, range(len(job.parsed_spec.tasks()))))
    write(job, stored_bytes=size)
    if job.outputs_removed:
        write(job, masks=[])


def remove_from_attempts(job: Job, names: Sequence[str]) -> None:
    engine = engine_for(job)
    for attempt in job.attempts.all():
        for name in names:
            engine.remove(f"{attempt.folder}/{name}")
