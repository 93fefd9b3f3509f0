"""One entry of `files`: where something comes from, and where the task finds it."""

import posixpath
import re
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from jobs.spec.values import AnyCase, Section, Text

# The target follows the last colon, so a source may hold colons of its own, such as a port.
SHORT_FORM = re.compile(r"(?P<source>.+?):(?!//)(?P<target>[^:]+)(?::(?P<mode>ro|rw))?", re.I)


class FileEntry(Section):
    source: Annotated[Text, Field(min_length=1, max_length=2000)]
    target: Annotated[Text, Field(min_length=1, max_length=1000)] = "."
    mode: Annotated[Literal["ro", "rw"] | None, AnyCase] = None
    unpack: bool = True

    @model_validator(mode="before")
    @classmethod
    def _read_short_form(cls, data: Any) -> Any:
        if not isinstance(data, str):
            return data
        match = SHORT_FORM.fullmatch(data.strip()[:4000])
        if not match:
            raise ValueError("Write source:target, such as upload://7f3a:. or upload://7f3a:./data")
        return match.groupdict()

    @field_validator("target")
    @classmethod
    def _normalize_target(cls, target: str) -> str:
        if ".." in target.split("/"):
            raise ValueError("A target may not hold `..`.")
        return posixpath.normpath(target)

    @property
    def writable(self) -> bool:
        return self.mode == "rw" if self.mode else self.target == "."
