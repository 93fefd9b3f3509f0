"""A kind of cluster declares its settings once. The form and the command are made from that."""

import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Self, cast

from pydantic import AfterValidator, BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from devices.errors import Refused


@dataclass(frozen=True)
class Option:
    """How an admin gives a setting. A field without one is only ever set by its backend."""

    flag: str  # Of `gpuyard cluster add`. For a yes or no, such as "--trust/--no-trust".
    metavar: str | None = None
    section: str = ""  # The form folds it away under this heading.
    is_file: bool = False  # On the portal's machine.
    is_list: bool = False  # People paste it as lines.
    # For a secret, the field with the address that it is sent to. The command reads it from a file.
    secret_for: str = ""


class BadSetting(Exception):
    def __init__(self, problems: Mapping[str | None, str]) -> None:
        """By field, or under None for the settings as a whole."""
        super().__init__(" ".join(problems.values()))
        self.problems = problems


class Config(BaseModel, frozen=True, str_strip_whitespace=True, validate_default=True):
    """Fields are text, whole numbers or yes and no, each with a default, a title and an `Option`.

    The first field says where the cluster is. A secret holds only its encrypted form, which
    `secret` opens. A field with `exclude=True` is only an option of the command, for `completed`
    to read.
    """

    @classmethod
    def options(cls) -> Iterator[tuple[str, FieldInfo, Option]]:
        """Those that it inherits come last."""
        own, fields = inspect.get_annotations(cls), cls.model_fields
        for name, field in sorted(fields.items(), key=lambda pair: pair[0] not in own):
            yield from ((name, field, each) for each in field.metadata if isinstance(each, Option))

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """Unchecked, so that a rule that has become stricter cannot cut a cluster off."""
        return cast(Self, cls.model_construct(**values))

    def completed(self, given: dict[str, Any]) -> dict[str, Any]:
        """The changes that the command's options stand for. Raises `BadSetting`."""
        return given

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A copy with these changes, checked as a whole. Raises `BadSetting`."""
        try:
            return self.model_validate({**self.model_dump(), **changes})
        except ValidationError as error:
            problems = error.errors()
        raise BadSetting({str(p["loc"][0]) if p["loc"] else None: _in_words(p) for p in problems})

    def sealed(self, before: Self, encrypt: Callable[[str], str]) -> Self:
        """With its new secrets encrypted, and without those whose address has changed."""
        secrets = {}
        for name, _, option in self.options():
            if option.secret_for and (value := getattr(self, name)):
                address = getattr(self, option.secret_for)
                if value != getattr(before, name):
                    secrets[name] = encrypt(f"{address}\n{value}")
                elif address != getattr(before, option.secret_for):
                    secrets[name] = ""
        return self.model_copy(update=secrets)

    def secret(self, name: str, decrypt: Callable[[str], str | None]) -> str:
        """Raises `Refused` unless it was given for the present address, under this site's key."""
        if not (sealed := getattr(self, name)):
            return ""
        field, option = next(each[1:] for each in self.options() if each[0] == name)
        address, _, value = (decrypt(sealed) or "").partition("\n")
        if not value or address != getattr(self, option.secret_for):
            raise Refused(f"The {field.title} is for another address or site key. Give it again.")
        return value


def _in_words(problem: ErrorDetails) -> str:
    if problem["type"] == "string_too_short" and not problem["input"]:
        return "This cannot be empty."
    text = re.sub(r"^(Input|String) should", "This should", problem["msg"])
    return text.removeprefix("Value error, ").removesuffix(".") + "."


def matching(pattern: str | re.Pattern[str], advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


def _absolute(path: str) -> str:
    if path and not path.startswith("/"):
        raise ValueError("Give an absolute path.")
    return path


def _day(text: str) -> str:
    try:
        day = date.fromisoformat(text) if text else None
    except ValueError:
        raise ValueError("Give a date, such as 2026-01-31.") from None
    if day and day.year < 2000:
        raise ValueError("Give a date in 2000 or later.")
    return str(day or "")


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
Day = Annotated[str, AfterValidator(_day)]
