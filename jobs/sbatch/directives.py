"""Finds a script's `#SBATCH` options, by the rules of `sbatch` itself."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import NamedTuple

from jobs.errors import Invalid
from jobs.sbatch.options import ALIASES, KNOWN, SHORT, SWITCHES, VALUE_IS_OPTIONAL
from jobs.spec import load_yaml

DIRECTIVE = re.compile(r"#SBATCH|#SLURM(?=\s+-)")
NEAR_MISS = re.compile(r"\s*#!?(?i:S[ABTCH]{4,6})\s+-")
# Unlike in a shell, a backslash escapes in both kinds of quotes but no bare space, and a bare #
# starts a comment anywhere.
PIECE = re.compile(r"""\\(\S?)|"((?:\\.|[^"\\])*+)"|'((?:\\.|[^'\\])*+)'|([^\s\\"'#]+)|(.)""")
MAX_WORDS = 1000


class Option(NamedTuple):
    name: str
    value: str
    line: int

    def __str__(self) -> str:
        return f"--{self.name}" + f"={self.value[:60]}" * bool(self.value)


@dataclass
class Script:
    options: dict[str, Option] = field(default_factory=dict)  # The last of each name.
    body: dict[int, str] = field(default_factory=dict)  # The other lines, by their numbers.
    notes: list[tuple[int, str]] = field(default_factory=list)
    refusals: list[tuple[int, str]] = field(default_factory=list)

    def note(self, option: Option, text: str) -> None:
        self.notes.append((option.line, f"`{option}`: {text}"))

    def refuse(self, option: Option, text: str) -> None:
        self.refusals.append((option.line, f"`{option}`: {text}"))


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n|\r|\n", text.removeprefix("\ufeff"))


def _is_command(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#")


def has_header(text: str) -> bool:
    """Whether it has an `#SBATCH` line that Slurm would read."""
    marked = (line for line in _lines(text) if DIRECTIVE.match(line) or _is_command(line))
    return next(marked, "").startswith("#")


def is_script(text: str) -> bool:
    """As opposed to a spec, in which such lines would be comments."""
    if not (text.lstrip("\ufeff \t\r\n").startswith("#!") or has_header(text)):
        return False
    try:
        document = load_yaml(text)
    except Invalid:
        return not re.search(r"(?m)^command:", text)
    return not (isinstance(document, dict) and document.keys() & {"command", "roles", "spec"})


def read_script(text: str) -> Script:
    script, words, first_command = Script(), deque[tuple[int, str]](), 0
    foreign = []
    for number, line in enumerate(_lines(text), start=1):
        if (mark := DIRECTIVE.match(line)) and not first_command:
            try:
                words += [(number, word) for word in _words(line[mark.end() :])]
            except ValueError as error:
                script.refusals.append((number, str(error)))
            continue
        script.body[number] = line
        if mark:
            why = f"Slurm ignores `#SBATCH` after the first command, on line {first_command}"
            script.notes.append((number, f"{why}, and so does the portal. Move it up to apply it."))
        elif NEAR_MISS.match(line):
            why = "Slurm takes this for a comment, and so does the portal."
            script.notes.append((number, f"{why} To apply it, start the line with `#SBATCH`."))
        elif not first_command and re.match(r"#(PBS|BSUB)\s+-", line):
            foreign.append(number)
        elif not first_command and _is_command(line):
            first_command = number
    if len(words) > MAX_WORDS:
        script.refusals.append((words[MAX_WORDS][0], f"Give at most {MAX_WORDS:,} options."))
        words.clear()
    _read_options(words, script)
    if "ignore-pbs" not in script.options:
        advice = "Write it as `#SBATCH`, or add `#SBATCH --ignore-pbs`."
        script.refusals += [(n, f"This is another scheduler's option. {advice}") for n in foreign]
    return script


def _words(line: str) -> Iterator[str]:
    word: list[str] = []
    for piece in PIECE.finditer(f"{line} "):
        if (other := piece[5]) is None:
            inner = piece[piece.lastindex or 0]
            word.append(re.sub(r"\\(.)", r"\1", inner) if piece.lastindex in (2, 3) else inner)
            continue
        if other in "\"'":
            raise ValueError(f"Close the quote {other}.")
        if word:
            yield "".join(word)
        word = []
        if other == "#":
            return


def _read_options(words: deque[tuple[int, str]], script: Script) -> None:
    """As `getopt_long` does, over the words of all lines."""
    while words:
        line, word = words.popleft()
        try:
            name, value = _name_and_value(word)
        except ValueError as error:
            script.refusals.append((line, f"`{word[:60]}`: {error}"))
            while words and words[0][0] == line and not words[0][1].startswith("-"):
                words.popleft()
            continue
        if name in SWITCHES and value and not word.startswith("--"):
            words.appendleft((line, f"-{value}"))
            value = None
        elif value is None and name not in SWITCHES | VALUE_IS_OPTIONAL:
            if not words or (words[0][0] != line and words[0][1].startswith("-")):
                script.refuse(Option(name, "", line), "Give it a value.")
                continue
            value = words.popleft()[1]
        option = Option(name, value or "", line)
        if (earlier := script.options.get(name)) and earlier.value != option.value:
            script.note(earlier, f"Line {line} overrules it, as in Slurm.")
        script.options[name] = option


def _name_and_value(word: str) -> tuple[str, str | None]:
    if word.lower() in ("hetjob", "packjob", ":"):
        raise ValueError("A script has one kind of node. For several, write a spec with `roles`.")
    if not word.startswith("-") or word in ("-", "--"):
        raise ValueError(
            "This is no option. Type plain hyphens, no spaces round =, and quotes round a value "
            "with spaces."
        )
    if not word.startswith("--"):
        if word[1] not in SHORT:
            raise ValueError("`sbatch` has no such option.")
        return SHORT[word[1]], word[2:] or None
    typed, equals, value = word[2:].partition("=")
    names = sorted(KNOWN | ALIASES.keys())
    fitting = [typed] if typed in names else [name for name in names if name.startswith(typed)]
    if len(meant := {ALIASES.get(name, name) for name in fitting}) == 1:
        return meant.pop(), value if equals else None
    if meant:
        raise ValueError(f"This could be --{' or --'.join(sorted(meant)[:5])}. Spell it out.")
    close = get_close_matches(typed[:60], names, n=1, cutoff=0.8)
    advice = f"Did you mean --{close[0]}?" if close else "If a plugin adds it, give it to `srun`."
    raise ValueError(f"`sbatch` has no such option. {advice}")
