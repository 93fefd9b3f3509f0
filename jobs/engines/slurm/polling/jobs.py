"""Reads everyone's jobs from `squeue`, and from `scontrol` the cards that each was given."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from jobs.engines.fit import GPU
from jobs.engines.slurm import text
from jobs.engines.slurm.text import Gres

# Slurm has taken their cards back, or has given them none yet.
_NOT_HOLDING = ("PENDING", "COMPLETING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT")
_JOB_ID = re.compile(r"(?m)^JobId=([0-9]+) ")
_STARTED = re.compile(r"\n   StartTime=(\S*)")
_HOSTS = re.compile(r"\n   NodeList=(\S*)")
_DETAIL = re.compile(r"\n     Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)")
# A controller that has just started tells a job's cards only once their node has registered.
_UNTOLD = re.compile(r"\n   JOB_GRES=(?:gpu|shard|mps)\b.*(?:\n     Nodes=.*)*? GRES=(?:\n|$)")
_TASKS = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?(?::([1-9][0-9]{0,9}))?")

Run = tuple[str, str, str]
Placement = list[tuple[str, tuple[Gres, ...]]]  # By node.


class Job(NamedTuple):
    """A row of `squeue`, as it is printed."""

    id: str
    label: str
    leader: str
    user: str
    account: str
    partition: str
    state: str
    reason: str
    start: str  # While it waits, an estimate.
    submit: str
    time_limit: str
    priority: str
    tres: str
    per_job: str
    per_node: str
    per_task: str
    nodes: str
    tasks: str
    hosts: str
    name: str

    @property
    def work_id(self) -> str:
        """The parts of a heterogeneous job go by their leader's id."""
        return self.leader if self.leader.isdecimal() and self.leader != "0" else self.id

    @property
    def is_holding(self) -> bool:
        return self.state not in _NOT_HOLDING

    @property
    def run(self) -> Run:
        """While this stays the same, so do its cards."""
        return self.id, self.start, self.hosts

    @property
    def gpus(self) -> int:
        """TRES has them only where AccountingStorageTRES does."""
        with suppress(ValueError):
            if gpus := text.tres(self.tres).gpus:
                return gpus
            asked = ((self.per_job, "1"), (self.per_node, self.nodes), (self.per_task, self.tasks))
            for gres, times in asked:
                if gpus := sum(each.count for each in text.gres(gres) if each.name == GPU):
                    return gpus * text.amount(times.partition("-")[0])
        return 0

    @property
    def array_size(self) -> int:
        """The tasks of an array that wait are one row, such as `17_[0-5,8%1]`."""
        if "[" not in self.label:
            return 1
        spans = _TASKS.findall(self.label.partition("[")[2].partition("%")[0])
        return sum(len(range(int(a), int(b or a) + 1, int(step or 1))) for a, b, step in spans) or 1


COLUMNS = (
    *("JobID", "JobArrayID", "HetJobID", "UserName", "Account", "Partition", "State", "Reason"),
    *("StartTime", "SubmitTime", "TimeLimit", "PriorityLong", "tres-alloc", "tres-per-job"),
    *("tres-per-node", "tres-per-task", "NumNodes", "NumTasks", "NodeList", "Name"),
)


def squeue(separator: str, columns: Sequence[str] = COLUMNS) -> list[str]:
    # Its own order needs the partitions, which may be private.
    return ["squeue", "-ah", "--sort=i", "-O", ",".join(f"{c}:{separator}" for c in columns)]


def read_jobs(listed: str, separator: str) -> list[Job]:
    return list(map(Job._make, text.rows(listed, separator, len(COLUMNS))))


def scontrol(mark: str) -> list[str]:
    return ["env", f"SLURM_TIME_FORMAT={mark}%s", "scontrol", "-a", "-d", "show", "job"]


def read_placements(shown: str, mark: str, jobs: Sequence[Job]) -> dict[Run, Placement]:
    """For those of `jobs` that still run as `squeue` listed them.

    `scontrol` prints a job's name, comment and paths as they are, so they can pass for records.
    Only a true record has the random `mark` in its times, and from there to its cards it holds no
    text of a user's. Its id is one of those since the mark before: the one that started then, on
    those nodes, and has no other record. Where that leaves a doubt, the job gets no cards.
    """
    by_id = {job.id: job for job in jobs if job.is_holding}
    claims: list[tuple[list[Job], str]] = []
    before, *records = shown.split(f"\n   SubmitTime={mark}")
    for record in records:
        named, before = [by_id[n] for n in set(_JOB_ID.findall(before)) if n in by_id], record
        own = record.partition("\n   MinCPUsNode=")[0] if named else ""
        if _UNTOLD.search(own):
            continue
        if (started := _STARTED.search(own)) and (on := _HOSTS.search(own)):
            start, there = started[1].removeprefix(mark), (j for j in named if j.hosts == on[1])
            claims.append(([job for job in there if _is_same(job.start, start)], own))
    settled = {named[0].id for named, _ in claims if len(named) == 1}
    found: dict[Run, Placement] = {}
    for named, own in claims:
        left = named if len(named) == 1 else [job for job in named if job.id not in settled]
        for job in left:
            details = _DETAIL.findall(own) if len(left) == 1 and job.run not in found else []
            found[job.run] = [(n, text.gres(gres)) for at, gres in details for n in text.hosts(at)]
    return found


def _is_same(one: str, other: str) -> bool:
    return one == other or text.moment(one) == text.moment(other)
