"""Who holds GPUs now, from `squeue`, and who held them, from `sacct`."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import lru_cache

from devices.errors import Unreachable
from jobs.engines.inventory import Inventory
from jobs.engines.runs import Keeping, Records, Run, TooWide
from jobs.engines.slurm import sacct, text
from jobs.engines.slurm.facts import facts_of
from jobs.engines.slurm.gate import Gate
from jobs.engines.slurm.polling import jobs

HOLDING = "RUNNING,SUSPENDED,CONFIGURING,STOPPED,RESIZING,SIGNALING"
GPU_TRES = "gres/gpu"
SACCT_SECONDS = 120
CLOCK_SLACK = timedelta(minutes=10)
_END = list(sacct.COLUMNS).index("end")
_TOO_WIDE = re.compile("too wide|too large|exceeds size limit|is longer than", re.IGNORECASE)


def running_work(gate: Gate, seen: Inventory) -> list[Run]:
    if not seen.notes:
        raise Unreachable("Slurm has not answered a poll yet.")
    separator, columns = text.separator(), (*jobs.COLUMNS, "EligibleTime")
    (listed,) = gate.run([*jobs.squeue(separator, columns), f"--states={HOLDING}"])
    # Unless Slurm accounts for GPUs, only the poll knows how many a job was given.
    counted = {work.id: work.gpus for work in seen.running or ()}
    with_models, runs = _modeller(seen), []
    with _reading("squeue"):
        for *row, eligible in text.rows(listed.text, separator, len(columns)):
            job = jobs.Job._make(row)
            gpus = sacct.gpus_in(job.tres)
            if not gpus and (count := ("+" not in job.label and counted.get(job.id)) or job.gpus):
                gpus = {"": count}
            # One that has only part of a card is charged nothing, but the board has to name it.
            if gpus or re.search("shard|mps", job.tres + job.per_job + job.per_node + job.per_task):
                runs.append(_as_run(job, eligible, with_models(gpus, job.hosts)))
    return runs


def _as_run(job: jobs.Job, eligible: str, gpus: Mapping[str, float]) -> Run:
    submit, start = text.moment(job.submit), text.moment(job.start)
    return Run(
        *(job.id, job.user, gpus, job.name, job.partition, text.value(job.account), submit, start),
        ready_at=text.moment(eligible),
        label=job.label,
        leader=job.work_id,
        folder=sacct.folder_named(job.name),
    )


@dataclass(frozen=True)
class SlurmHistory:
    gate: Gate
    seen: Inventory

    @property
    def since(self) -> date | None:
        return date.fromisoformat(day) if (day := self.gate.config.history_since) else None

    def keeping(self) -> Keeping:
        """The controller holds records back while it cannot reach slurmdbd."""
        diagnosis, config = self.gate.run(["sdiag"], ["sacctmgr", "show", "config"])
        settings, shown = (each.content.decode(errors="replace") for each in (config, diagnosis))
        # slurmdbd has a setting of its own. While it is down, only the controller's are listed.
        private = re.search(r"(?ms)^SlurmDBD configuration.*^PrivateData *=([^\n]*)", settings)
        is_operator = facts_of(self.seen).settings.is_operator
        is_partial = "jobs" in private[1] and not is_operator if private else None
        now = re.search(r"output at .*\(([0-9]{1,10})\)", shown)
        if not (now and (held_back := re.search("DBD Agent queue size: *([0-9]+)", shown))):
            return Keeping(datetime.now(UTC) - CLOCK_SLACK, is_partial)
        return Keeping(None if int(held_back[1]) else text.moment(now[1]), is_partial)

    def ended_between(self, start: datetime, end: datetime) -> Records:
        """A runaway job has no end in the record, and so is never among them."""
        separator, (first, last) = text.separator(), (int(at.timestamp()) for at in (start, end))
        span = (f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%S}" for at in (start, end))
        command = [
            *("sacct", "--allusers", "--allocations", "--duplicates", "--noconvert", "--noheader"),
            *("--parsable", f"--delimiter={separator}", "-S", next(span), "-E", next(span)),
            *("-o", ",".join(sacct.COLUMNS.values())),
        ]
        try:
            (output,) = self.gate.run(command, seconds=SACCT_SECONDS)
            if _TOO_WIDE.search(output.errors):
                raise Unreachable(f"sacct: {output.errors.strip().rpartition(': ')[2]}.")
            listed = output.text
        except Unreachable as error:
            raise TooWide(str(error)) if _TOO_WIDE.search(str(error)) else error from None
        with _reading("sacct"):
            rows = text.rows(listed, separator, len(sacct.COLUMNS))
            ended = [r for r in rows if r[_END].isdecimal() and first <= int(r[_END]) <= last]
        return Records(len(ended), self._runs(ended))

    def _runs(self, rows: Sequence[list[str]]) -> Iterator[Run]:
        with_models, cells = _modeller(self.seen), dict[str, str]()

        def time_in(column: str) -> datetime:
            return text.moment(cells[column]) or datetime.fromtimestamp(0, UTC)

        with _reading("sacct"):
            for row in rows:
                cells = dict(zip(sacct.COLUMNS, row, strict=True))
                if GPU_TRES not in cells["held"] and GPU_TRES not in cells["asked"]:
                    continue
                run = sacct.run_in(cells, time_in)
                # One that was given up while it waited counts towards waiting times.
                if run and run.gpus and (run.started_at or run.ready_at):
                    yield run._replace(gpus=with_models(run.gpus, cells["hosts"]))


def _modeller(seen: Inventory) -> Callable[[Mapping[str, float], str], Mapping[str, float]]:
    """Gives a job's untyped GPUs the model of its nodes, if they have only one."""
    by_node = {node.name: node.gpu_models for node in seen.nodes}

    @lru_cache(maxsize=4096)
    def model_on(hosts: str) -> str:
        models = {model for host in text.hosts(hosts) for model in by_node.get(host, [""])}
        return min(models) if len(models) == 1 else ""

    def with_models(gpus: Mapping[str, float], hosts: str) -> Mapping[str, float]:
        if "" not in gpus or not (model := model_on(hosts)):
            return gpus
        typed = {kind: count for kind, count in gpus.items() if kind}
        return typed | {model: typed.get(model, 0) + gpus[""]}

    return with_models


@contextmanager
def _reading(program: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise Unreachable(f"The answer of {program} cannot be read: {str(error)[:200]}") from None
