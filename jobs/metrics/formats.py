"""Parsers for JSON Lines and TensorBoard's event files. Each takes a file a piece at a time."""

import json
import math
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from jobs.metrics.points import MAX_STEP

# A piece is longer than this, so any record that counts fits in one.
MAX_RECORD_BYTES = 256 << 10
MAX_EVENT_BYTES = 1 << 31
MAX_NESTING = 4
STEP_KEYS = ("step", "global_step", "_step")
JSON_LINES_NAME = re.compile(r"(.*[._-])?metrics([._-].*)?\.jsonl", re.I)
EVENT_HEADER = struct.Struct("<Q4x")  # A length and its checksum; the data's checksum comes last.
TENSOR_FORMATS = {1: "<f", 2: "<d"}  # By TensorFlow's DT_FLOAT and DT_DOUBLE.
NEEDS_EXTRA = (
    "TensorBoard's files need an extra. An admin can add it with "
    "`pip install 'gpuyard[tensorboard]'`."
)


@dataclass
class Parsed:
    values: list[tuple[str, int | None, float]] = field(default_factory=list)
    used: int = 0  # Where in the piece to go on from. What is left is half written.
    problem: str = ""


Parser = Callable[[bytes], Parsed]


def parser_for(path: str) -> Parser | None:
    name = path.rpartition("/")[2]
    if JSON_LINES_NAME.fullmatch(name):
        return parse_json_lines
    return parse_events if ".tfevents." in name and not name.endswith("-empty") else None


def is_log(path: str) -> bool:
    """Whether it holds nothing but metrics, so that a run can be resumed without it."""
    return parser_for(path) is not None


def can_parse_events() -> bool:
    return find_spec("tensorboard") is not None


def parse_json_lines(piece: bytes) -> Parsed:
    parsed = Parsed()
    for raw in piece.splitlines(keepends=True):
        line = raw.decode(errors="replace").strip("\ufeff \t\r\n")
        try:
            if len(raw) > MAX_RECORD_BYTES:
                raise ValueError
            parsed.values += _values_of(json.loads(line)) if line else ()
        except (ValueError, RecursionError):
            if not raw.endswith((b"\n", b"\r")) and len(raw) <= MAX_RECORD_BYTES:
                break
            parsed.problem = parsed.problem or (
                "Lines are left out unless they are JSON objects in UTF-8, with a whole number "
                f"for any `step`. One starts: {line[:60]!r}"
            )
        parsed.used += len(raw)
    return parsed


def _values_of(record: Any) -> list[tuple[str, int | None, float]]:
    if not isinstance(record, dict):
        raise ValueError
    step = None
    for key in STEP_KEYS:
        if (given := record.pop(key, None)) is not None and step is None:
            number = _number(given)
            if number is None or not number.is_integer() or abs(number) >= MAX_STEP:
                raise ValueError
            step = int(number)
    return [(name, step, value) for name, value in _flatten(record, "", MAX_NESTING)]


def _flatten(record: dict[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, float]]:
    for key, value in record.items():
        if type(value) is float:
            yield prefix + key, value
        elif type(value) is dict and depth:
            yield from _flatten(value, f"{prefix}{key}/", depth - 1)
        elif (number := _number(value)) is not None:
            yield prefix + key, number


def _number(value: Any) -> float | None:
    """Text counts too: strict writers have no other way to say NaN, and some quote decimals."""
    try:
        return float(value) if type(value) in (int, float, str) else None
    except OverflowError:
        return math.inf
    except ValueError:
        return None


def parse_events(piece: bytes) -> Parsed:
    # An extra, and one that most processes never need in memory.
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    parsed = Parsed()
    while (start := parsed.used + EVENT_HEADER.size) <= len(piece):
        (length,) = EVENT_HEADER.unpack_from(piece, parsed.used)
        if not 0 < length < MAX_EVENT_BYTES:
            parsed.problem = "It is damaged, and is shown up to that place."
            break
        if length <= MAX_RECORD_BYTES:  # Longer ones are images and graphs, and are stepped over.
            if start + length + 4 > len(piece):
                break
            try:
                event = Event.FromString(piece[start : start + length])
            except DecodeError:
                parsed.problem = "Damaged events are left out."
            else:
                for value in event.summary.value:
                    if (number := _scalar(value)) is not None and abs(event.step) < MAX_STEP:
                        parsed.values.append((value.tag, event.step, number))
        parsed.used = start + length + 4
    return parsed


def _scalar(value: Any) -> float | None:
    """PyTorch writes a plain number, and TensorFlow 2 a tensor without dimensions."""
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if tensor.dtype in TENSOR_FORMATS and not tensor.tensor_shape.dim:
        with suppress(struct.error):
            listed = tensor.float_val or tensor.double_val
            return float(
                (listed or struct.unpack(TENSOR_FORMATS[tensor.dtype], tensor.tensor_content))[0]
            )
    return None
