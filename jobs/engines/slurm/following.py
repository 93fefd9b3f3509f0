"""Asks Slurm once about all of our jobs, and each owner's folder once about theirs."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

from devices.errors import Unreachable
from jobs.engines.backend import Observed
from jobs.engines.base import Handle
from jobs.engines.slurm import text
from jobs.engines.slurm.gate import Gate, checked
from jobs.engines.slurm.observation import PEEKED, Folder, SlurmJob, observation_of
from jobs.engines.slurm.sbatch import job_name
from jobs.runner import layout

# While the folders show nothing new, the controller is left alone for this long.
QUIET_SECONDS = 5
SAMPLE_SECONDS = 10  # Samples are the largest of a folder's files, and are not read in each pass.
MOST_NAMES = 2000  # In one argument.
PEOPLE_AT_ONCE = 8  # sshd refuses logins beyond ten that have yet to authenticate.

SQUEUE = "JobID HetJobID Name State StartTime EndTime NodeList tres-alloc Reason PreemptTime"
SACCT = "JobIDRaw,JobID,JobName,State,Start,End,NodeList,AllocTRES"

Jobs = dict[tuple[str, str], SlurmJob]  # By name and id.

_listings: dict[Gate, tuple[float, Jobs]] = {}
_sampled_at: dict[Handle, float] = {}


def observe(gate: Gate, handles: Sequence[Handle]) -> Observed:
    own, by_gate = replace(gate, account=""), defaultdict(list)
    for handle in handles:
        by_gate[gate.acting_as(handle.account)].append(handle)
    with ThreadPoolExecutor(PEOPLE_AT_ONCE) as threads:
        peeks = {each: threads.submit(_peek, each, theirs) for each, theirs in by_gate.items()}
        folders = {
            handle: folder
            for peek in peeks.values()
            if not peek.exception()
            for handle, folder in peek.result().items()
        }
        jobs = _listing(own, handles, folders) if handles else {}
        work = {
            threads.submit(lambda g: list(_observe(g, peeks[g].result(), jobs)), each): theirs
            for each, theirs in by_gate.items()
        }
        for done in as_completed(work):
            if isinstance(error := done.exception(), Exception):
                yield from ((handle, error) for handle in work[done])
            else:
                yield from done.result()


def _observe(gate: Gate, folders: dict[Handle, Folder], listed: Jobs) -> Observed:
    jobs, unsure = dict(listed), None
    # Under PrivateData, only their owner is shown them.
    if gate.account and (hidden := [handle for handle in folders if _key(handle) not in jobs]):
        jobs |= _listing(gate, hidden, folders)
    if forgotten := [handle for handle in folders if _key(handle) not in jobs]:
        try:
            jobs |= _accounted(gate, forgotten)
        except Unreachable as error:
            unsure = error
    ended = [h for h in folders if (job := jobs.get(_key(h))) is None or job.has_ended]
    folders |= _peek(gate, [handle for handle in ended if not folders[handle].is_complete])
    _cancel_strays(gate, folders, listed)
    for handle, folder in folders.items():
        job = jobs.get(_key(handle))
        if unsure and not (job or folder.tells_how_it_ended):
            yield handle, unsure
        else:
            yield handle, replace(observation_of(job, folder), samples=folder.samples)


def _cancel_strays(gate: Gate, folders: dict[Handle, Folder], jobs: Jobs) -> None:
    """Twins from a submission that timed out, and what Slurm has requeued. Neither would run."""
    ours = dict(map(_key, folders))
    again = {_key(handle) for handle, folder in folders.items() if folder.nodes}
    strays = [
        ["scancel", f"--name={name}", number]
        for (name, number), job in jobs.items()
        if job.is_waiting and name in ours and (ours[name] != number or (name, number) in again)
    ]
    if strays:
        gate.run(*strays[:PEOPLE_AT_ONCE])


def _key(handle: Handle) -> tuple[str, str]:
    return job_name(handle.folder), handle.application


def _peek(gate: Gate, handles: Sequence[Handle]) -> dict[Handle, Folder]:
    if not handles:
        return {}
    now = time.monotonic()
    for handle, at in _sampled_at.copy().items():
        if now - at > SAMPLE_SECONDS:
            _sampled_at.pop(handle, None)
    asked = [
        [h.folder, h.tasks, [*PEEKED, *[layout.CARDS] * (h not in _sampled_at)]] for h in handles
    ]
    found = checked(list[dict[str, str]], gate.call("peek", attempts=asked))
    folders = {h: Folder(files, h.tasks) for h, files in zip(handles, found, strict=True)}
    _sampled_at.update({handle: now for handle, folder in folders.items() if folder.has_samples})
    return folders


def _listing(gate: Gate, handles: Sequence[Handle], folders: dict[Handle, Folder]) -> Jobs:
    at, jobs = _listings.get(gate, (0, {}))
    known = [(jobs.get(_key(h)), folders[h]) for h in handles if h in folders]
    if time.monotonic() - at < QUIET_SECONDS and all(j and f.agrees_with(j) for j, f in known):
        return jobs
    at, names, end = time.monotonic(), [job_name(h.folder) for h in handles], text.separator()
    columns = ",".join(f"{column}:{end}" for column in SQUEUE.split())
    batches = (",".join(names[n : n + MOST_NAMES]) for n in range(0, len(names), MOST_NAMES))
    outputs = gate.run(*(["squeue", "-ah", "-tall", f"--name={b}", "-O", columns] for b in batches))
    listing = "".join(output.text for output in outputs)
    jobs = _merged(
        (name, text.value(leader) or number, _job(*facts))
        for number, leader, name, *facts in text.rows(listing, end, len(SQUEUE.split()))
    )
    _listings[gate] = at, jobs
    return jobs


def _accounted(gate: Gate, handles: Sequence[Handle]) -> Jobs:
    """The controller forgets a job five minutes after its end."""
    end, numbers = text.separator(), ",".join(handle.application for handle in handles)
    asked = ["sacct", "-XDnp", f"--delimiter={end}", f"--jobs={numbers}", f"--format={SACCT}"]
    (output,) = gate.run(asked)
    if "storage is disabled" in output.errors:
        return {}
    rows = text.rows(output.text, end, len(SACCT.split(",")))
    # Of a job that was requeued, the first run was ours.
    parts = {(raw, row[1]): row for raw, *row in reversed(list(rows))}
    jobs = _merged(
        (name, number.partition("+")[0], _job(state.split()[0], *facts))
        for number, name, state, *facts in parts.values()
    )
    return {key: job for key, job in jobs.items() if job.has_ended}


def _job(
    state: str, start: str, end: str, nodes: str, held: str, reason: str = "", preempted: str = ""
) -> SlurmJob:
    began, ended = (at.timestamp() if (at := text.moment(each)) else None for each in (start, end))
    hosts, is_preempted = text.hosts(nodes), bool(text.moment(preempted))
    return SlurmJob(state, began, ended, hosts, text.tres(held).gpus, reason, is_preempted)


def _merged(parts: Iterator[tuple[str, str, SlurmJob]]) -> Jobs:
    """A heterogeneous job has a row for each of its groups."""
    jobs: Jobs = {}
    for name, number, part in parts:
        jobs[name, number] = part.joined(jobs[name, number]) if (name, number) in jobs else part
    return jobs
