"""Runs a tiny job, to check that a cluster's nodes have what a task needs, such as Python."""

import secrets
import time
from contextlib import suppress
from typing import Any

from devices.errors import Refused, Unreachable
from jobs.engines.backend import Backend, Finding
from jobs.engines.base import Engine, Handle, Launch, TaskLaunch
from jobs.runner.files.unpacking import Limits
from jobs.spec.model import JobSpec

SUBJECT = "Trial job"
WAIT_SECONDS = 90
SPEC = {"command": "python --version", "resources": {"cpus": 1, "memory": "256M"}}


def try_a_job(backend: Backend[Any], account: str) -> Finding:
    engine = backend.engine(account)
    spec = JobSpec.model_validate(SPEC)
    launch = Launch(
        folder=f"checks/{secrets.token_hex(4)}",
        job_id=0,
        attempt=1,
        name="gpuyard check",
        user=account,
        user_id=0,
        tasks=[TaskLaunch("worker", 0, spec.command, *backend.size_of(spec.tasks()[0]))],
        limits=Limits(0, 0),
        time_limit_seconds=WAIT_SECONDS,
        queue=backend.default_queue,
    )
    handle = None
    try:
        engine.prepare(launch)
        handle = engine.start(launch)
        return _outcome(engine, handle)
    except (Unreachable, Refused) as error:
        return Finding("failure", SUBJECT, str(error))
    finally:
        with suppress(Unreachable, Refused):
            if handle and engine.observe(handle).phase != "ended":
                backend.kill(handle, "The check is over.")
            engine.remove(launch.folder)


def _outcome(engine: Engine, handle: Handle) -> Finding:
    deadline = time.monotonic() + WAIT_SECONDS
    while (seen := engine.observe(handle)).phase != "ended":
        if time.monotonic() > deadline:
            unchecked = f"It had not run after {WAIT_SECONDS} s, so the nodes are unchecked."
            return Finding("warning", SUBJECT, f"{unchecked} {seen.waiting}")
        time.sleep(0.5)
    if seen.failure:
        return Finding(
            "failure", SUBJECT, f"{seen.failure.message}\n{seen.failure.details}".strip()
        )
    python = (
        b"".join(engine.folder(handle.folder).read_log(0, 0, 200)).decode(errors="replace").strip()
    )
    return Finding("ok", SUBJECT, f"It ran on {seen.grants[-1].node}, which has {python}.")
