"""From YAML or JSON text to plain values and back, with errors that say where and what to do."""

import json
from collections import Counter
from typing import Any

import yaml

from jobs.errors import WHOLE_SPEC, Invalid
from jobs.spec.model import JobSpec

MAX_BYTES = 512 * 1024
MAX_DEPTH = 20
MAX_VALUES = 20_000
# Long text counts as several values, or aliases to it would multiply the size limit.
CHARACTERS_A_VALUE = 32
NOT_TEXT = "This is not plain UTF-8 text. Save the file as UTF-8."
QUOTE = "Check the indentation, and put text that holds `: ` or starts with a symbol in quotes."
# By a part of PyYAML's own words; the first that matches wins.
ADVICE = {
    "'\\t'": "YAML is indented with spaces, not tabs.",
    "'`'": "Remove the ``` lines round the spec, or put text that starts with ` in quotes.",
    "another document": "A file holds one job. Remove this `---`.",
    "end of stream": "Close the quote.",
    "<stream end>": "Close the bracket.",
    "escape": "Put text that holds a backslash in 'single quotes'.",
}


class _Refusal(yaml.MarkedYAMLError):
    """Valid YAML that is no spec. Its `problem` already says what to do."""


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
                    problem = f"{key.value!r} is given twice. Keep one."
                    raise _Refusal(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return node


def load_yaml(source: bytes | str) -> Any:
    _check_size(source)
    try:
        _check_shape(source)
        return yaml.load(source, _AsTyped)
    except yaml.MarkedYAMLError as error:
        raise Invalid.of(WHOLE_SPEC, _explain(error)) from None
    except yaml.YAMLError:
        raise Invalid.of(WHOLE_SPEC, NOT_TEXT) from None
    except (ValueError, OverflowError):
        # PyYAML hands escapes such as "\Uffffffff" to chr() unchecked.
        raise Invalid.of(WHOLE_SPEC, f"This is not valid YAML. {ADVICE['escape']}") from None


def _explain(error: yaml.MarkedYAMLError) -> str:
    problem, mark = error.problem or "", error.problem_mark
    if "stream" in problem:  # The place to look is where the quote or bracket was opened.
        mark = error.context_mark or mark
    place = f"Line {mark.line + 1}: " if mark else ""
    if isinstance(error, _Refusal):
        return place + problem
    advice = next((text for words, text in ADVICE.items() if words in problem), QUOTE)
    lines = (mark.buffer or "").splitlines() if mark else []
    if mark and "\xa0" in "".join(lines[max(mark.line - 1, 0) : mark.line + 1]):
        advice = "There is a no-break space on this line or the one before. Type a plain space."
    return f"{place}{problem.removeprefix('but ')}. {advice}"


def _check_shape(source: bytes | str) -> None:
    """Count values as they would be once aliases are expanded, before anything is built."""
    total = 0
    sizes: dict[str | None, int] = {}
    open_collections: list[tuple[str | None, int]] = []
    for event in yaml.parse(source, yaml.SafeLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_collections.append((event.anchor, total))
            total += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_collections.pop()
            sizes[anchor] = total - before
        elif isinstance(event, yaml.ScalarEvent):
            sizes[event.anchor] = 1 + len(event.value) // CHARACTERS_A_VALUE
            total += sizes[event.anchor]
        elif isinstance(event, yaml.AliasEvent):
            total += sizes.get(event.anchor, 1)
        problem = ""
        if getattr(event, "tag", None):
            problem = "Put text that starts with ! in quotes."
        elif isinstance(event, yaml.AliasEvent) and event.anchor in dict(open_collections):
            problem = f"*{event.anchor} lies within what it stands for. Remove it."
        elif len(open_collections) > MAX_DEPTH:
            problem = f"A spec is at most {MAX_DEPTH} levels deep."
        elif total > MAX_VALUES:
            problem = f"A spec has at most {MAX_VALUES:,} values, counting what aliases repeat."
        if problem:
            raise _Refusal(problem=problem, problem_mark=event.start_mark)  # type: ignore[arg-type]


def load_json(source: bytes | str) -> Any:
    _check_size(source)
    try:
        return json.loads(
            source, parse_float=str, parse_constant=str, object_pairs_hook=_without_repeats
        )
    except json.JSONDecodeError as error:
        problem = (
            f"Line {error.lineno}, column {error.colno}: this is not valid JSON ({error.msg}). "
            "JSON has no comments, trailing commas or ``` lines."
        )
        if not error.doc.strip():
            problem = 'The spec is empty. The least it needs is {"command": "python train.py"}.'
    except UnicodeDecodeError:
        problem = NOT_TEXT
    except RecursionError:
        problem = f"A spec is at most {MAX_DEPTH} levels deep."
    except ValueError:
        problem = "A number has too many digits."
    raise Invalid.of(WHOLE_SPEC, problem)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise Invalid.of(WHOLE_SPEC, f"{key!r} is given twice. Keep one.")
    return dict(pairs)


def _check_size(source: bytes | str) -> None:
    if len(source) > MAX_BYTES:
        raise Invalid.of(WHOLE_SPEC, "A spec is at most 512 KiB. Upload long scripts as files.")


class _Readable(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        if "\x85" in value:  # Only an escape keeps this from reading back as a line break.
            style = '"'
        elif "\n" in value:
            style = "|"
        return super().represent_scalar(tag, value, style)


def dump_yaml(spec: JobSpec | dict[str, Any]) -> str:
    data = spec.as_data() if isinstance(spec, JobSpec) else spec
    return yaml.dump(data, Dumper=_Readable, sort_keys=False, allow_unicode=True)
