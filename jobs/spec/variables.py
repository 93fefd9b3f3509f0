"""Environment variables: those of a job, and those that a sweep varies."""

import math
import re
from itertools import product
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from jobs.spec.values import AnyCase, Name, Section, Text, Whole

MAX_SWEEP_JOBS = 500


def check_variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,199}", name):
        raise ValueError("A variable's name is letters, digits and _, and starts with no digit.")
    if name.startswith("GPUYARD_") or name == "CUDA_VISIBLE_DEVICES":
        raise ValueError("gpuyard sets this variable itself. Remove it.")
    return name


def _variable_value(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None:
        # YAML reads all of these as no value: `A: ~`, `A: null`, and the b of `{A: a,b}`.
        raise ValueError('Give a value. Put it in quotes if it is "", "~", "null" or has a comma.')
    return value


VariableName = Annotated[str, AfterValidator(check_variable_name)]
Value = Annotated[Text, Field(max_length=32_000), BeforeValidator(_variable_value)]
Variables = dict[VariableName, Value]


class Sweep(Section):
    """One job for each entry of `list` with each combination of `grid`."""

    grid: dict[VariableName, Annotated[list[Value], Field(min_length=1)]] = Field({}, max_length=20)
    runs: list[Variables] = Field([], alias="list")
    parallel: Annotated[int, Field(ge=1, le=MAX_SWEEP_JOBS), Whole] | None = None
    metric: Name | None = None
    goal: Annotated[Literal["min", "max"], AnyCase] | None = None

    @model_validator(mode="after")
    def _makes_jobs(self) -> Self:
        if not (self.grid or self.runs):
            raise ValueError("Give values to try, as in `grid: {LR: [0.1, 0.01]}`.")
        if self.size > MAX_SWEEP_JOBS:
            raise ValueError(
                f"This makes {self.size:,} jobs. A sweep has at most {MAX_SWEEP_JOBS}."
            )
        if both := [name for run in self.runs for name in run if name in self.grid]:
            raise ValueError(f"{both[0]} is in both `grid` and `list`. Keep one.")
        return self

    @property
    def size(self) -> int:
        return (len(self.runs) or 1) * math.prod(map(len, self.grid.values()))

    def values(self) -> list[dict[str, str]]:
        return [
            run | dict(zip(self.grid, combination, strict=True))
            for run in self.runs or [{}]
            for combination in product(*self.grid.values())
        ]
