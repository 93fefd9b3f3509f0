"""Slurm's reasons for keeping a job waiting, in plain words."""

import re
from functools import lru_cache

NOT_YET = "Slurm has not looked at it yet."
NODES_OUT = "The nodes that it needs are down, drained, or kept for jobs that come first."
# These jobs start once it is their turn and there is room.
IN_LINE = {
    "None": NOT_YET,
    "SchedDefer": NOT_YET,
    "Priority": "Jobs of higher priority are ahead of it.",
    "Resources": "It waits until enough is free.",
    "Licenses": "It needs a licence that is in use.",
    "ReqNodeNotAvail": NODES_OUT,
    "Nodes required for job are DOWN": NODES_OUT,
    "NodeDown": "A node that it needs is down.",
    "Prolog": "Its nodes are being prepared.",
    "Cleaning": "Its last run is still being cleaned up.",
}
SET_ASIDE = {
    "Dependency": "It waits for another job.",
    "DependencyNeverSatisfied": "It waits for a job that did not end as required, so it will "
    "never start.",
    "BeginTime": "It may not start before a set time.",
    "JobHeldUser": "It is held until its owner releases it.",
    "JobHeldAdmin": "An operator has held it.",
    "JobHoldMaxRequeue": "It is held, having been requeued too often.",
    "launch failed requeued held": "It is held, because it could not be launched.",
    "job requeued in held state": "It was requeued, and is held until it is released.",
    "JobArrayTaskLimit": "Its array already runs as many tasks at once as it may.",
    "Reservation": "Its reservation has not begun, or is full.",
    "ReservationDeleted": "It is held, because its reservation was deleted.",
    "PartitionDown": "Its partition is down.",
    "PartitionInactive": "Its partition is inactive.",
    "PartitionTimeLimit": "Its time limit is longer than its partition allows.",
    "PartitionNodeLimit": "It needs a number of nodes that its partition cannot give now.",
    "PartitionConfig": "It asks for more than its partition allows.",
    "MaxMemPerLimit": "It asks for more memory than its partition allows.",
    "BadConstraints": "No nodes have what it asks for.",
    "InvalidAccount": "Its account is not valid.",
    "InvalidQOS": "Its QOS is not valid.",
    "AccountNotAllowed": "Its account may not use this partition.",
    "QOSNotAllowed": "Its QOS may not use this partition.",
    "QOSUsageThreshold": "Its account has used more than its share.",
    "AccountingPolicy": "A limit of its account or QOS holds it back.",
}
# Some 150 more are put together from these, as in AssocGrpGRESMinutes.
_LIMIT = re.compile(r"(QOS|Assoc(?:iation)?|(?=Max\w+PerAccount))(Grp|Max|Min|)(\w+)")
_LIMITED = {
    "gres": "GPUs",
    "cpu": "CPUs",
    "mem": "memory",
    "node": "nodes",
    "job": "running jobs",
    "submit": "submitted jobs",
    "wall": "time",
    "time": "time",
    "billing": "billing units",
    "lic": "licences",
}
_MINUTES = {"gres": "GPU time", "cpu": "CPU time"}


@lru_cache(maxsize=1000)
def in_words(reason: str) -> str:
    code, _, detail = (part.strip() for part in reason[:500].partition(","))
    if code == "ReqNodeNotAvail" and "maintenance" in detail:
        return "It would not end before its nodes' maintenance begins."
    if detail.startswith("UnavailableNodes:") and (nodes := detail.partition(":")[2]):
        return f"Nodes that it needs are not available: {nodes[:100]}."
    if known := IN_LINE.get(code or "None") or SET_ASIDE.get(code):
        return known
    if limit := _LIMIT.fullmatch(code):
        return f"{_limit_in_words(*limit.groups())} ({code})."
    return f"Slurm gives the reason “{reason[:200].rstrip('.')}”."


@lru_cache(maxsize=1000)
def is_in_line(reason: str) -> bool:
    return (reason.partition(",")[0] or "None") in IN_LINE


def _limit_in_words(source: str, scope: str, rest: str) -> str:
    whose = "QOS" if source == "QOS" else "account"
    key = next((key for key in _LIMITED if rest.lower().startswith(key)), "")
    what = _LIMITED.get(key, "a resource")
    if "Minutes" in rest:
        what = _MINUTES.get(key, f"time of {what}")
    if scope == "Min":
        return f"It asks for less than its {whose}'s minimum of {what}"
    if "PerJob" in rest or "PerNode" in rest:
        return f"It asks for more than its {whose}'s limit on {what} for one job"
    if "PerUser" in rest or (source == "Assoc" and scope == "Max"):
        return f"It would take its owner past their limit on {what}"
    return f"It would take its {whose} past its limit on {what}"
