"""Asks the workers to look at something soon. If the message is lost, the sweep repeats it."""

import logging
import time

from celery import current_app
from django.db import transaction
from kombu.exceptions import OperationalError

from jobs.models import Job

FAST, SLOW = "fast", "slow"
QUICK_TO_UNPACK_BYTES = 2 << 20
# The sweep sends these again and again, so a backlog of old ones is only wasted work.
EXPIRES_SECONDS = 30

log = logging.getLogger(__name__)
_resting_until = 0.0


def nudge_prepare(job: Job) -> None:
    if job.held:
        return nudge_gates()
    # Only an upload's size is known at submission, and only an upload needs no fetching.
    copied = job.files.filter(in_place=False) if job.parsed_spec.files else ()
    sizes = [file.size if file.digest else None for file in copied]
    size = sum(filter(None, sizes)) * len(job.parsed_spec.tasks())
    quick = job.cluster.is_local and None not in sizes and size <= QUICK_TO_UNPACK_BYTES
    quick = quick and not (job.parsed_spec.resume or job.started_at)  # Outputs are measured.
    _on_commit("jobs.prepare", FAST if quick else SLOW, job.pk)


def nudge_advance(job: Job) -> None:
    _on_commit("jobs.advance", FAST if job.cluster.is_local else SLOW, job.pk)


def nudge_gates() -> None:
    _on_commit("jobs.open_gates", FAST)


def nudge_placement() -> None:
    _on_commit("jobs.place", FAST)


def nudge_metrics(cluster_id: int) -> None:
    _on_commit("jobs.follow_metrics", SLOW, cluster_id)


def nudge_tidy(attempt_id: int) -> None:
    _on_commit("jobs.tidy", SLOW, attempt_id)


def send(task: str, queue: str, *ids: int) -> None:
    global _resting_until
    if (began := time.monotonic()) < _resting_until:
        return
    try:
        current_app.send_task(
            task, ids, queue=queue, retry=False, ignore_result=True, expires=EXPIRES_SECONDS
        )
    except (OperationalError, OSError) as error:
        # For as long again, or a request with many nudges would wait out a silent broker for each.
        _resting_until = 2 * time.monotonic() - began
        log.warning("The broker did not take %s; the sweep will repeat it: %s", task, error)


def _on_commit(task: str, queue: str, *ids: int) -> None:
    transaction.on_commit(lambda: send(task, queue, *ids), robust=True)
