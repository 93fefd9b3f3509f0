"""Asks each owner's folder once about their jobs, and Slurm once about them all."""

import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from dataclasses import replace

from devices.errors import Denied, Unreachable
from jobs.engines.backend import Observed
from jobs.engines.base import Handle
from jobs.engines.slurm.asking import Jobs, accounted, ask, by_id, by_name, key_of
from jobs.engines.slurm.gate import Gate, checked
from jobs.engines.slurm.observation import PEEKED, Folder, observation_of, unread
from jobs.engines.slurm.sbatch import job_name
from jobs.runner import layout

SAMPLE_SECONDS = 10  # Samples are the largest of a folder's files, and are not read in each pass.
PEOPLE_AT_ONCE = 8  # sshd refuses logins beyond ten that have yet to authenticate.
STRAYS_AT_ONCE = 8
PATIENCE_SECONDS = 3  # For one person's folders, while others wait for news of theirs.
# After a job's end, for its owner's account to open again, as when a directory server is back.
DENIED_SECONDS = 3600

Folders = dict[Handle, Folder]

_late: dict[Gate, Future[Folders]] = {}
_sampled_at: dict[Handle, float] = {}


def observe(gate: Gate, handles: Sequence[Handle]) -> Observed:
    """It leaves out people whose folders are slow to answer. A later call has them."""
    own, by_gate = replace(gate, account=""), defaultdict(list)
    for handle in handles:
        by_gate[gate.acting_as(handle.account)].append(handle)
    peeks = _peek_at_all(by_gate)
    # Those that could not be read are asked about too: a silent controller is everyone's news.
    folders = {handle: Folder({}, handle.tasks) for handle in handles}
    for peek in peeks.values():
        if not peek.exception():
            folders |= {handle: f for handle, f in peek.result().items() if handle in folders}
    listed = ask(by_name, own, folders)

    def of_one_person(their: Gate) -> Observed:
        try:
            read = peeks[their].result()
        except Denied as error:
            return _shut_out(own, {h: folders[h] for h in by_gate[their]}, listed, error)
        return _observe(own, their, {h: read[h] for h in by_gate[their] if h in read}, listed)

    with ThreadPoolExecutor(PEOPLE_AT_ONCE) as threads:
        work = {threads.submit(lambda g: list(of_one_person(g)), each): each for each in peeks}
        for done in as_completed(work):
            if isinstance(error := done.exception(), Exception):
                yield from ((handle, error) for handle in by_gate[work[done]])
            else:
                yield from done.result()


def _peek_at_all(by_gate: Mapping[Gate, Sequence[Handle]]) -> dict[Gate, Future[Folders]]:
    """Those that have answered. One home that hangs must not hold up everyone's jobs."""
    is_alone, now = len(by_gate) == 1, time.monotonic()
    for handle, at in _sampled_at.copy().items():
        if now - at > SAMPLE_SECONDS:
            _sampled_at.pop(handle, None)
    late = {gate: peek for gate in by_gate if (peek := _late.pop(gate, None)) and not is_alone}
    threads = ThreadPoolExecutor(PEOPLE_AT_ONCE)
    new = {gate: threads.submit(_peek, gate, by_gate[gate]) for gate in by_gate if gate not in late}
    pending = set(new.values())
    while pending:  # For as long as answers keep coming, as when many have to log in.
        done, pending = wait(pending, None if is_alone else PATIENCE_SECONDS)
        if not done:
            break
    threads.shutdown(wait=False, cancel_futures=True)
    peeks = {gate: peek for gate, peek in (late | new).items() if not peek.cancelled()}
    answered = {gate: peek for gate, peek in peeks.items() if peek.done()}
    _late.update({gate: peek for gate, peek in peeks.items() if gate not in answered})
    return answered


def _peek(gate: Gate, handles: Sequence[Handle]) -> Folders:
    if not handles:
        return {}
    asked = [
        [h.folder, h.tasks, [*PEEKED, *[layout.CARDS] * (h not in _sampled_at)]] for h in handles
    ]
    found = checked(list[dict[str, str]], gate.call("peek", attempts=asked))
    folders = {h: Folder(files, h.tasks) for h, files in zip(handles, found, strict=True)}
    _sampled_at.update({h: time.monotonic() for h, folder in folders.items() if folder.has_samples})
    return folders


def _observe(own: Gate, their: Gate, folders: Folders, listed: Jobs) -> Observed:
    # It may have been renamed. Under PrivateData, only its owner is shown it at all.
    jobs, unsure = listed | ask(by_id, their, _missing(folders, listed)), None
    try:
        for gate in (own, their):  # They could tamper with their own gate, so it is asked last.
            jobs = ask(accounted, gate, _missing(folders, jobs)) | jobs
    except Unreachable as error:
        unsure = error
    ended = [h for h in folders if (job := jobs.get(key_of(h))) is None or job.has_ended]
    folders |= _peek(their, [handle for handle in ended if not folders[handle].is_complete])
    _cancel_strays(their, folders, jobs)
    for handle, folder in folders.items():
        job = jobs.get(key_of(handle))
        if unsure and not (job or folder.tells_how_it_ended):
            yield handle, unsure
        else:
            yield handle, replace(observation_of(job, folder), samples=folder.samples)


def _shut_out(own: Gate, folders: Folders, jobs: Jobs, error: Denied) -> Observed:
    """Their account has been closed. Their jobs must still end, and stop being charged."""
    with suppress(Unreachable):
        jobs = ask(accounted, own, _missing(folders, jobs)) | jobs
    for handle, folder in folders.items():
        job = jobs.get(key_of(handle))
        if job and job.has_ended and time.time() - (job.end or 0) >= DENIED_SECONDS:
            yield handle, unread(job, folder, str(error))
        else:
            yield handle, error


def _missing(folders: Folders, jobs: Jobs) -> Folders:
    return {handle: folder for handle, folder in folders.items() if key_of(handle) not in jobs}


def _cancel_strays(gate: Gate, folders: Folders, jobs: Jobs) -> None:
    """Twins from a submission that timed out, and what Slurm has requeued. Neither would run."""
    ours = dict(map(key_of, folders))
    again = {key_of(handle) for handle, folder in folders.items() if folder.nodes}
    strays = [
        ["scancel", f"--name={job_name(path)}", number]
        for (path, number), job in jobs.items()
        if job.is_waiting and path in ours and (ours[path] != number or (path, number) in again)
    ]
    if strays:
        gate.run(*strays[:STRAYS_AT_ONCE])
