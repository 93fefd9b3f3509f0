"""Reads the rows of `sacct` as runs, whether the portal asked for them or a person saved them."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from jobs.engines.fit import GPU
from jobs.engines.runs import Export, Run
from jobs.engines.slurm import text

# Slurm's names for the columns, by ours.
COLUMNS = {
    "id": "JobIDRaw",
    "label": "JobID",
    "user": "User",
    "group": "Account",
    "queue": "Partition",
    "state": "State",
    "submit": "Submit",
    "eligible": "Eligible",
    "start": "Start",
    "end": "End",
    "held": "AllocTRES",
    "asked": "ReqTRES",
    "hosts": "NodeList",
    "name": "JobName",
}
OUTCOMES = {
    "COMPLETED": "succeeded",
    "RESIZING": "resized",
    **dict.fromkeys(("CANCELLED", "REVOKED"), "cancelled"),
    **dict.fromkeys(("PREEMPTED", "REQUEUED"), "preempted"),
    **dict.fromkeys(
        ("FAILED", "TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY", "BOOT_FAIL", "DEADLINE"), "failed"
    ),
}
_JOB = re.compile(r"([0-9]{1,10})(?:(\+[0-9]{1,4})|_[0-9]{1,10}|_\[[0-9,:%.\]-]*)?")
_STEP = re.compile(r"[0-9][0-9_+]*[.,][\w+.]+")
_OURS = re.compile(r"gpuyard-([0-9]+-[0-9a-f]+)\.([0-9]+)")
_NO_TIME = frozenset(word.lower() for word in (*text.NOTHING, "0"))


def run_in(cells: Mapping[str, str], time_in: Callable[[str], datetime]) -> Run | None:
    """None for a step, which repeats its job's GPUs. Raises `ValueError`."""
    label = cells.get("label") or cells.get("id", "")
    # A step has no user. That still tells it where a spreadsheet has made 17 of 17.0.
    if _STEP.fullmatch(label) or (label and not cells["user"]):
        return None
    if not (job := _JOB.fullmatch(label)) or not _JOB.fullmatch(cells.get("id") or label):
        raise ValueError(f"`JobID` {label[:40]!r} is not a job's id.")

    def moment(column: str) -> datetime | None:
        return None if cells.get(column, "").lower() in _NO_TIME else time_in(column)

    # It is cut at ten letters unless the output is parsable, and may go on with "by 1001".
    state = cells.get("state", "").upper().partition(" ")[0].replace("OUT_OF_ME+", "OUT_OF_MEMORY")
    start, submit = moment("start"), moment("submit")
    end = None if state in ("RUNNING", "SUSPENDED") else moment("end")
    if start and "end" not in cells and state not in ("RUNNING", "SUSPENDED"):
        if not state:
            raise ValueError("without `End` or `State`, nothing tells whether it has ended.")
        end = _after(start, cells.get("elapsed", ""), cells.get("suspended", ""))
    if cells.get("hosts") == "None assigned":  # Older releases give its end as its start.
        start = None
    # After a resize, 22.05 gives the job's first start again, and the resize as its submission.
    if start and submit and end and start < submit <= end:
        start = submit
    ready = None if "eligible" in cells else submit
    with suppress(ValueError):  # Its owner may have it begin in any century.
        ready = moment("eligible") or ready
    asked, name = gpus_in(cells.get("asked", "")), cells.get("name", "")
    return Run(
        cells.get("id") or label,
        cells["user"],
        gpus_in(cells["held"]) if start else asked,
        name,
        cells.get("queue", ""),
        cells.get("group", ""),
        submit,
        start,
        end,
        OUTCOMES.get(state.rstrip("+"), "unknown") if end else "",
        ready,
        asked_model=next(filter(None, asked), ""),
        label=label,
        leader=job[1] if job[2] else "",
        folder=folder_named(name),
    )


def _after(start: datetime, *lengths: str) -> datetime:
    seconds = sum(int(each) if each.isdecimal() else text.seconds(each) or 0 for each in lengths)
    if seconds > 10**9 or start.year > 9000:
        raise ValueError("its `Elapsed` is too long.")
    return (start.astimezone(UTC) + timedelta(seconds=seconds)).astimezone(start.tzinfo)


def folder_named(job_name: str) -> str:
    return f"{found[1]}/{found[2]}" if (found := _OURS.fullmatch(job_name)) else ""


@lru_cache(maxsize=4096)
def gpus_in(listed: str) -> Mapping[str, float]:
    """By type. Shards are not among them, as they are not in `sreport`'s GPUs."""
    if listed.endswith("+"):
        raise ValueError("its resources are cut short. Run sacct with -P, and without widths.")
    if "=" in listed:
        whole = text.tres(listed)
        typed, total = whole.gpu_types, whole.gpus
    elif ":" in listed:  # AllocGRES, which Slurm had until 20.02.
        typed = {each.type: each.count for each in text.gres(listed) if each.name == GPU}
        total = sum(typed.values())
    elif text.value(listed):
        raise ValueError(f"{listed[:40]!r} is not a list of resources, such as gres/gpu=2.")
    else:
        return {}
    gpus = {name: count for name, count in typed.items() if name and count}
    return gpus | {"": rest} if (rest := total - sum(gpus.values())) > 0 else gpus


EXPORT = Export(
    {
        **{ours: [name.lower()] for ours, name in COLUMNS.items()},
        "held": ["alloctres", "allocgres"],
        "elapsed": ["elapsed", "elapsedraw"],
        "suspended": ["suspended"],
        "cluster": ["cluster"],
    },
    required={
        "JobID": ["label", "id"],
        "User": ["user"],
        "Start": ["start"],
        "End": ["end", "elapsed"],
        "AllocTRES": ["held"],
    },
    marks=["jobidraw", "alloctres", "reqtres", "alloccpus", "exitcode", "elapsed", "nodelist"],
    free_text=[
        *("jobname", "constraints", "comment", "admincomment", "systemcomment", "extra"),
        *("workdir", "submitline", "stdin", "stdout", "stderr", "licenses"),
    ],
    shapes={
        name: re.compile(shape, re.IGNORECASE)
        for shape, names in {
            "[0-9].*": ("jobid", "jobidraw"),
            "[0-9]*": ("uid", "gid", "alloccpus", "elapsedraw"),
            "[0-9:.-]+": ("elapsed", "usercpu"),
            "[^0-9]*[0-9].*|unknown|none|": ("submit", "eligible", "start", "end"),
            r"[a-z_]{4,}\+?( by .*)?": ("state",),
            "([^=]+=.*)?": ("alloctres", "reqtres"),
        }.items()
        for name in names
    },
    advice="Export Slurm's history with: sacct -a -X -D -P -S 2026-01-01 -o Cluster,"
    + ",".join(COLUMNS.values()),
    run_in=run_in,
)
