"""The forms in which Slurm's commands print things. What cannot be read raises `ValueError`."""

import re
import secrets
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from functools import lru_cache
from types import MappingProxyType

from jobs.engines import hostlists

NOTHING = frozenset({"", "(null)", "N/A", "n/a", "None", "NONE", "None assigned", "Unknown"})
ENDLESS = frozenset({"UNLIMITED", "INFINITE", "Partition_Limit", "NOT_SET", "INVALID"})
MOST_CARDS = 1024  # Of one node.

_AMOUNT = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,9})?)([KMGTP]?)")
_DURATION = re.compile(
    r"(?:([0-9]{1,9})-)?([0-9]{1,9})(?::([0-9]{1,9}))?(?::([0-9]{1,9}))?(?:\.[0-9]+)?"
)
_GRES = re.compile(r"([^,()]+)(?:\(([^()]*)\))?")
_COMMENTS = re.compile(" (?:Comment|Extra|InstanceId|InstanceType|ReservationName)=")
_LAST_MOMENT = 1 << 33


def separator() -> str:
    """For one call. A job's name may hold any other, and newlines too."""
    return f"~{secrets.token_hex(4)}~"


def rows(text: str, separator: str, columns: int) -> Iterator[list[str]]:
    """Of output in which every field ends with the separator, the last of a row too."""
    *fields, rest = text.replace("\0", "\ufffd").split(separator)
    if rest.strip() or len(fields) % columns:
        raise ValueError("Its rows do not have the columns that were asked for.")
    for start in range(0, len(fields), columns):
        row = fields[start : start + columns]
        row[0] = row[0].lstrip("\r\n")
        yield row


def records(text: str, key: str) -> Iterator[dict[str, str]]:
    """Of `scontrol -o`, where each starts with `key`. Of a value it gives only the first word.

    `Reason` is whole. It comes last but for comments, so nothing in it passes for a setting.
    """
    for record in re.split(f"(?m)^(?={key}=)", text.replace("\0", "\ufffd"))[1:]:
        settings, _, reason = _COMMENTS.split(record, maxsplit=1)[0].partition(" Reason=")
        pairs = (word.partition("=")[::2] for word in reversed(settings.split()))
        yield {**dict(pairs), "Reason": " ".join(reason.split())}


def value(text: str) -> str:
    """Empty for each of Slurm's ways to say that there is none."""
    return "" if text in NOTHING else text


def hosts(text: str) -> list[str]:
    return hostlists.expand(value(text))


def moment(text: str, zone: tzinfo = UTC) -> datetime | None:
    """From Unix seconds, or from Slurm's usual form, which does not name its zone."""
    if text in NOTHING or text in ENDLESS:
        return None
    if text.isdecimal():
        if int(text) > _LAST_MOMENT:
            raise ValueError(f"{text[:40]} is not a time.")
        return datetime.fromtimestamp(int(text), UTC) if int(text) else None
    parsed = datetime.fromisoformat(text)
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=zone)


def seconds(text: str) -> int | None:
    """From M, M:S, H:M:S, D-H, D-H:M or D-H:M:S. None if it is endless or not set."""
    if text in NOTHING or text in ENDLESS:
        return None
    if not (found := _DURATION.fullmatch(text)):
        raise ValueError(f"{text[:40]} is not a length of time.")
    days, first, second, third = (int(part or 0) for part in found.groups())
    if found[1] or found[4]:
        return ((days * 24 + first) * 60 + second) * 60 + third
    return first * 60 + second


def amount(text: str, unit: str = "") -> int:
    """Slurm shortens any count by powers of 1,024. Memory without a suffix has the unit M."""
    if not (found := _AMOUNT.fullmatch(text)):
        raise ValueError(f"{text[:40]} is not an amount.")
    power = " KMGTP".index(found[2] or unit or " ") - " KMGTP".index(unit or " ")
    return round(float(found[1]) * 1024.0**power)


@dataclass(frozen=True)
class Tres:
    """What a job or a node has, as in `cpu=4,mem=400M,gres/gpu=4,gres/gpu:a100=4`."""

    cpus: int
    memory_mib: int
    nodes: int
    gpus: int  # Typed or not, each once.
    gpu_types: Mapping[str, int]  # Only those that AccountingStorageTRES lists.
    gres: Mapping[str, int]  # Without types, such as `shard` and `mps`. `gpu` is among them.


@lru_cache(maxsize=4096)
def tres(text: str) -> Tres:
    pairs = dict(each.partition("=")[::2] for each in value(text).split(","))
    typed: dict[str, dict[str, int]] = {}
    for key, count in pairs.items():
        if key.startswith(("gres/", "gres:")):
            name, _, kind = key[5:].partition(":")
            typed.setdefault(name, {})[kind] = amount(count)
    totals = {name: kinds.pop("", 0) or sum(kinds.values()) for name, kinds in typed.items()}
    return Tres(
        amount(pairs.get("cpu", "0")),
        amount(pairs.get("mem", "0"), "M"),
        amount(pairs.get("node", "0")),
        totals.get("gpu", 0),
        MappingProxyType(typed.get("gpu", {})),
        MappingProxyType(totals),
    )


@dataclass(frozen=True)
class Gres:
    """One entry of `Gres`, `GresUsed` or a job's `GRES`, such as `gpu:a100:2(IDX:0,3)`."""

    name: str
    type: str
    count: int
    indexes: tuple[int, ...] = ()  # Places in the node's list of cards.
    shares: tuple[int, ...] = ()  # How many shards of each card in turn, as in `(1/2,0/2)`.
    is_consumed: bool = True  # Otherwise any number of jobs may ask for it.


@lru_cache(maxsize=4096)
def gres(text: str) -> tuple[Gres, ...]:
    found = []
    for entry, detail in _GRES.findall(value(text).replace(":(null)", "")):
        words = re.sub("^gres[:/]", "", entry.strip()).replace("=", ":").split(":")
        name, *rest = [word for word in words if word != "no_consume"] or [""]
        count = amount(rest.pop()) if rest and _AMOUNT.fullmatch(rest[-1]) else 1
        indexes, shares = [], []
        if detail.startswith("IDX:") and (listed := value(detail[4:])):
            indexes = list(map(int, hostlists.expand(f"[{listed}]", MOST_CARDS)))
        elif detail.startswith("CNT:"):
            count = amount(detail[4:])
        elif detail[:1].isdecimal() and "/" in detail:
            shares = [amount(share.partition("/")[0]) for share in detail.split(",")]

        is_consumed = "no_consume" not in words
        found.append(Gres(name, ":".join(rest), count, tuple(indexes), tuple(shares), is_consumed))
    return tuple(found)
