"""From YAML or JSON to a JobSpec, with errors that say where and what to do."""

import difflib
import json
from collections import Counter
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from jobs.errors import WHOLE_SPEC, Invalid
from jobs.spec.files import FileEntry
from jobs.spec.model import JobSpec, Resources, Role

MAX_BYTES = 512 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
NOT_A_MAPPING = "Write this as keys and values, such as `command: python train.py`."


def parse_spec(data: object) -> JobSpec:
    if not isinstance(data, dict):
        raise Invalid.of(WHOLE_SPEC, NOT_A_MAPPING)
    try:
        return JobSpec.model_validate(data)
    except ValidationError as failure:
        messages: dict[str, list[str]] = {}
        for error in failure.errors()[:50]:
            field = ".".join(str(part) for part in error["loc"] if part != "[key]")
            messages.setdefault(field or WHOLE_SPEC, []).append(_explain(error))
        raise Invalid(messages) from None


def _explain(error: ErrorDetails) -> str:
    match error["type"]:
        case "value_error":
            return str(error["ctx"]["error"])
        case "missing":
            return "This is required."
        case "extra_forbidden":
            return _explain_unknown_key(*map(str, error["loc"]))
        case "model_type" | "dict_type":
            return "Write this as keys and values."
        case "int_parsing" | "int_type" | "int_from_float":
            return "Give a whole number."
    return error["msg"].replace("Input should", "This should") + "."


def _explain_unknown_key(*location: str) -> str:
    *parents, key = location
    if not parents:
        known = {name: name for name in JobSpec.model_fields}
        known |= {name: f"resources.{name}" for name in Resources.model_fields}
    else:
        sections = {"files": FileEntry.model_fields, "roles": Role.model_fields}
        section = "resources" if parents[-1] == "resources" else parents[0]
        known = {name: name for name in sections.get(section, Resources.model_fields)}
    if close := difflib.get_close_matches(key.lower()[:100], known, n=1):
        return f"There is no such key. Did you mean `{known[close[0]]}`?"
    return f"There is no such key. The keys here are: {', '.join(known.values())}."


class _AsTyped(yaml.SafeLoader):
    """Leaves `3.10` and `no` as text; the spec knows which values are numbers."""

    yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].endswith((":null", ":merge"))]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"`{key.value}` is given twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def load_yaml(source: bytes | str) -> Any:
    _check_size(source)
    try:
        _check_shape(source)
        return yaml.load(source, _AsTyped)
    except yaml.MarkedYAMLError as error:
        place = f"Line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = f"{place}{error.problem}."
        if "'\\t'" in problem:
            problem += " YAML is indented with spaces, not tabs."
        elif "mapping values" in problem:
            problem += " Check the indentation, and put text that holds `: ` in quotes."
        raise Invalid.of(WHOLE_SPEC, problem) from None
    except yaml.YAMLError:
        raise Invalid.of(WHOLE_SPEC, "This is not plain text. Save the file as UTF-8.") from None


def _check_shape(source: bytes | str) -> None:
    """Count values as they would be once aliases are expanded, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(source, yaml.SafeLoader):
        problem = ""
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if getattr(event, "tag", None):
            problem = "put text that starts with ! in quotes"
        elif total > MAX_VALUES or len(open_collections) > MAX_DEPTH:
            problem = f"a spec has at most {MAX_VALUES:,} values, {MAX_DEPTH} levels deep"
        if problem:
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def load_json(source: bytes | str) -> Any:
    _check_size(source)
    try:
        return json.loads(source, parse_float=str, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise Invalid.of(WHOLE_SPEC, f"This is not valid JSON: {error}.") from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{key!r} is given twice")
    return dict(pairs)


def _check_size(source: bytes | str) -> None:
    if len(source) > MAX_BYTES:
        raise Invalid.of(WHOLE_SPEC, "A spec is at most 512 KiB. Upload long scripts as files.")


class _Readable(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)


def dump_yaml(spec: JobSpec) -> str:
    return yaml.dump(spec.as_data(), Dumper=_Readable, sort_keys=False, allow_unicode=True)
