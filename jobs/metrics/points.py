"""A curve's points: in order of step, and few enough to draw."""

import math
from array import array
from bisect import bisect_left
from itertools import chain
from operator import itemgetter

Point = tuple[int, float]
MAX_STEP = 2**53  # Beyond it, neither a float nor a browser tells steps apart.
KEPT_POINTS = 4000
STEP, VALUE = itemgetter(0), itemgetter(1)


def add(points: list[Point], step: int | None, value: float) -> None:
    """A step that comes again is a resumed run, which replaces all from that step on."""
    if step is None:
        step = points[-1][0] + 1 if points else 0
    elif points and step <= points[-1][0]:
        del points[bisect_left(points, step, key=STEP) :]
    points.append((step, value))


def thin(points: list[Point], limit: int) -> list[Point]:
    """Keep both ends, and of each span of steps its lowest, its highest and its first NaN."""
    if len(points) <= limit:
        return points
    # Spans are aligned powers of two, so thinning again later loses no more than thinning once.
    spans = (limit - 3) // 3 - 1
    width = 1 << ((points[-1][0] - points[0][0]) // spans).bit_length()
    kept, newest, start = [points[0], points[-1]], [], 0
    while start < len(points):
        end = bisect_left(points, (points[start][0] // width + 1) * width, start, key=STEP)
        span, start = points[start:end], end
        if finite := [point for point in span if math.isfinite(point[1])]:
            kept += min(finite, key=VALUE), max(finite, key=VALUE)
            newest = finite[-1:]
        if len(finite) < len(span):
            kept.append(next(point for point in span if not math.isfinite(point[1])))
    return sorted(dict(kept + newest).items())


def pack(points: list[Point]) -> bytes:
    return array("d", chain.from_iterable(points)).tobytes()


def unpack(data: bytes | memoryview) -> list[Point]:
    numbers = array("d", bytes(data))
    return list(zip(map(int, numbers[::2]), numbers[1::2], strict=True))
