"""`gpuyard metrics`: curves, in a terminal."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import click

from portal.cli.ids import call_job, job_argument
from portal.cli.terminal import json_option, number, print_json, print_table, say

BARS = "▁▂▃▄▅▆▇█"
WIDTH = 40


@click.command()
@job_argument
@click.argument("names", nargs=-1)
@json_option
def metrics(job_id: int, names: tuple[str, ...], as_json: bool) -> None:
    """Show a job's curves, or only those NAMES."""
    answer = call_job("GET", job_id, "metrics/", params={"name": names})
    for problem in answer["problems"]:
        say(problem, err=True)
    if as_json:
        return print_json(answer["results"])
    if not answer["results"]:
        return click.echo(
            "No such metrics yet. They are read from TensorBoard's files, metrics.csv and "
            'trainer_state.json, or from lines like {"step": 1, "loss": 0.9} in metrics.jsonl.'
        )
    print_table([("Metric", "Curve", "Last", "Min", "Max", "Step"), *map(_row, answer["results"])])


def _row(metric: dict[str, Any]) -> tuple[object, ...]:
    last = "NaN" if metric["diverged"] else number(metric["last"])
    curve = sparkline(metric["steps"], metric["values"])
    step = "-" if metric["step"] is None else metric["step"]
    return metric["name"], curve, last, number(metric["min"]), number(metric["max"]), step


def sparkline(steps: list[int], values: list[float | None]) -> str:
    """Each bar is the mean of an equal span of steps. `!` marks a span with NaN or an infinity."""
    spans = defaultdict(list)
    for step, value in zip(steps, values, strict=True):
        spans[(step - steps[0]) * WIDTH // (steps[-1] - steps[0] + 1)].append(value)
    # Scaled down first, since a loss on its way to infinity would overflow a sum.
    scale = max((abs(value) for value in values if value), default=1)
    means = [None if None in s else fmean((v or 0) / scale for v in s) for s in spans.values()]
    finite = [mean for mean in means if mean is not None] or [0]
    low, spread = min(finite), max(finite) - min(finite) or 1
    return "".join(
        "!" if mean is None else BARS[round((mean - low) / spread * (len(BARS) - 1))]
        for mean in means
    )
