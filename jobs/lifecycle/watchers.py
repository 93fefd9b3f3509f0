"""Notices at once, without polling, when a local task starts or ends.

Each running task has a thread in the worker that sleeps on the runner's lock. They die with the
worker; the next sweep finds the jobs again and starts new ones.
"""

import threading

from jobs.engines.base import Handle, Observation
from jobs.lifecycle.engines import local_engine
from jobs.lifecycle.nudges import FAST, send
from jobs.models import Job

_watched: set[str] = set()


def watch(job: Job, handle: Handle, observation: Observation) -> None:
    """Call with every observation of a local job, while holding its lock."""
    if observation.phase == "ended":
        _watched.discard(handle.folder)
    elif handle.folder not in _watched:
        _watched.add(handle.folder)
        for index in range(handle.tasks):
            threading.Thread(target=_wait, args=(job.pk, handle, index), daemon=True).start()


def _wait(job_id: int, handle: Handle, index: int) -> None:
    engine = local_engine()
    engine.wait_for_start(handle, index)
    send("jobs.advance", FAST, job_id)
    engine.wait_for_end(handle, index)
    send("jobs.advance", FAST, job_id)
