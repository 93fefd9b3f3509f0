"""From a script's options to a spec's keys, with a word on each line that cannot apply."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from jobs.errors import Invalid
from jobs.sbatch.directives import Option, Script, read_script
from jobs.sbatch.options import NOTED, REFUSED
from jobs.sbatch.sizes import GPU_OPTIONS, Unfit, size_keys
from jobs.spec import parse_spec
from jobs.spec.values import format_seconds
from jobs.spec.variables import MAX_SWEEP_JOBS

MAX_CHARACTERS = 100_000
MAX_REMARKS = 50
Keys = dict[str, Any]
NAMES = {"partition": "queue", "account": "account", "qos": "qos", "constraint": "node_label"}
ECHOED = ("SLURM_GPUS", "SLURM_GPUS_PER_NODE", "SLURM_CPUS_PER_GPU")
# The options from which each key comes, for when the spec refuses it.
ORIGINS = {
    **{key: (name,) for name, key in NAMES.items()},
    "name": ("job-name",),
    "notes": ("comment",),
    "env": ("export",),
    "sweep": ("array",),
    "time_limit": ("time",),
    "grace_period": ("signal",),
    "workers": ("nodes", "ntasks"),
    "resources": (*GPU_OPTIONS, "mem", "mem-per-cpu", "mem-per-gpu", "cpus-per-task"),
    "sbatch": ("ntasks-per-node", "ntasks", "chdir"),
}
# Commands that mean something else here, unless an earlier line matches the second pattern.
IN_THE_BODY = (
    (
        r"(?:conda|mamba|source) activate\b",
        r"conda\.sh|shell[. ].*hook|bashrc|bin/activate|\b(?:module|ml) |\bPATH=",
        "The job lacks your terminal's conda. Source its `conda.sh` first, or set `environment`.",
    ),
    (
        r"scontrol requeue\b",
        None,
        "Slurm may not requeue a job of the portal's. Set `retries` and fail, or use Resume.",
    ),
    (r"sbatch\s", None, "What this submits is Slurm's own job, and not one of the portal's."),
)


@dataclass(frozen=True)
class Conversion:
    data: Keys  # A spec, unless there are refusals.
    notes: list[str]
    refusals: list[str]


def convert(text: str, name: str = "", args: Sequence[str] = ()) -> Conversion:
    """`name` is that of its file."""
    if len(text) > MAX_CHARACTERS:
        return Conversion({}, [], [f"A script has at most {MAX_CHARACTERS:,} characters."])
    script = read_script(text)
    data: Keys = {"name": name} if name else {}
    data["command"] = "\n".join(script.body.values()).strip()
    try:
        _add(data, size_keys(script))
    except Unfit as unfit:
        script.refuse(unfit.option, unfit.text)
    for option in script.options.values():
        if option.name in NOTED:
            script.note(option, NOTED[option.name])
        elif option.name in REFUSED:
            script.refuse(option, REFUSED[option.name])
        elif option.name in READERS:
            try:
                _add(data, READERS[option.name](option, script))
            except ValueError as error:
                script.refuse(option, str(error))
    _add(data, {"sbatch": {"args": list(args)} if args else {}})
    _add(data, {"env": _echoed(script)})
    _read_body(script, has_args=bool(args))
    _note_unused_nodes(script, data)
    data = {key: value for key, value in data.items() if value or key == "sbatch"}
    if not script.refusals:
        script.refusals += _refused_by_the_spec(data, script)
    return Conversion(data, _by_line(script.notes), _by_line(script.refusals))


def _add(data: Keys, keys: Keys) -> None:
    for key, value in keys.items():
        data[key] = data.get(key, {}) | value if isinstance(value, dict) else value


def _echoed(script: Script) -> dict[str, str]:
    """Slurm repeats these options in variables, which only a script that reads them needs."""
    names = {f"SLURM_{n.upper().replace('-', '_')}": o.value for n, o in script.options.items()}
    read = set(re.findall(r"\w+", "\n".join(script.body.values())))
    return {name: names[name] for name in ECHOED if name in names and name in read}


def _by_line(remarks: list[tuple[int, str]]) -> list[str]:
    texts = [f"Line {line}: {text}" if line else text for line, text in sorted(remarks)]
    more = len(texts) - MAX_REMARKS
    return texts[:MAX_REMARKS] + [f"And {more:,} more."] * (more > 0)


def _refused_by_the_spec(data: Keys, script: Script) -> Iterator[tuple[int, str]]:
    try:
        parse_spec(data)
    except Invalid as refusal:
        for path, texts in refusal.messages.items():
            origins = filter(None, map(script.options.get, ORIGINS.get(path.split(".")[0], ())))
            line = next((option.line for option in origins), 0)
            yield from ((line, f"`{path}`: {text}") for text in texts)


def _read_body(script: Script, has_args: bool) -> None:
    for number, line in script.body.items():
        if "\ufffd" in line and not line.lstrip().startswith("#"):
            script.refusals.append((number, "This is not UTF-8 text. Save the script as UTF-8."))
    commands = {n: line for n, line in script.body.items() if line.lstrip()[:1] not in ("", "#")}
    if not commands:
        script.refusals.append((0, "The script has no commands. Add one below its options."))
    for pattern, cure, text in IN_THE_BODY:
        for number, line in commands.items():
            if cure and re.search(cure, line):
                break
            if re.match(pattern, line.lstrip()):
                script.notes.append((number, text))
    # Indented lines may be a function's, and quoted ones awk's.
    uses = (n for n, line in commands.items() if re.match(r"(?=\w)[^'{#]*\$\{?[1-9]\b", line))
    if not has_args and (number := next(uses, 0)):
        advice = "Give them after the script's name, or in `sbatch.args`."
        script.notes.append((number, f"This reads arguments, and has none. {advice}"))


def _note_unused_nodes(script: Script, data: Keys) -> None:
    option = script.options.get("nodes") or script.options.get("ntasks")
    if (
        option
        and "workers" in data
        and not re.search(r"\b(srun|mpirun|mpiexec)\b", data["command"])
    ):
        script.note(
            option, "The script has no `srun`. As in Slurm, it runs on the first node only."
        )


def _one_name(option: Option, script: Script) -> Keys:
    if not re.fullmatch(r"[\w.+:@-]*", option.value):
        raise ValueError("Give one plain name. Slurm's lists and expressions cannot be used.")
    return {NAMES[option.name]: option.value}


def _time(option: Option, script: Script) -> Keys:
    if option.value.upper() in ("-1", "INFINITE", "UNLIMITED"):
        return {}
    if not (found := re.fullmatch(r"(?:(\d{1,6})-)?(\d{1,9}(?::\d{1,9}){0,2})", option.value)):
        raise ValueError("Give minutes, HH:MM:SS or D-HH:MM:SS.")
    parts = list(map(int, found[2].split(":")))
    units = (3600, 60, 1) if found[1] or parts[2:] else (60, 1)
    seconds = int(found[1] or 0) * 86400 + sum(map(int.__mul__, parts, units))
    seconds += -seconds % 60  # Slurm counts in minutes.
    return {"time_limit": format_seconds(seconds)} if seconds else {}


def _array(option: Option, script: Script) -> Keys:
    listed, _, parallel = option.value.partition("%")
    ids: set[int] = set()
    for part in listed.strip("[]").split(","):
        found = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", part)
        span = found and range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1))
        if not span or not re.fullmatch(r"\d{0,9}", parallel):
            raise ValueError("Give numbers and ranges, as in 0-15, 1,3,5 or 0-15:4%2.")
        ids.update(span[: MAX_SWEEP_JOBS + 1])
        if len(ids) > MAX_SWEEP_JOBS:
            raise ValueError(f"A sweep has at most {MAX_SWEEP_JOBS} jobs. Submit it in parts.")
    sweep: Keys = {"grid": {"SLURM_ARRAY_TASK_ID": [str(each) for each in sorted(ids)]}}
    if 0 < int(parallel or 0) < len(ids):
        sweep["parallel"] = int(parallel)
    step = 1 if "," in listed or not span else span.step
    facts = {"COUNT": len(ids), "MIN": min(ids), "MAX": max(ids), "STEP": step}
    return {"sweep": sweep, "env": {f"SLURM_ARRAY_TASK_{k}": str(n) for k, n in facts.items()}}


def _export(option: Option, script: Script) -> Keys:
    variables = {}
    for entry in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", option.value):
        name, equals, value = entry.partition("=")
        if equals:
            variables[name] = value
        elif name.upper() not in ("ALL", "NONE", "NIL"):
            raise ValueError(f"The job cannot see your terminal's {name[:60]}. Give it a value.")
    if not variables:
        script.note(option, "The job gets `env`, and on Slurm your login's variables.")
    return {"env": variables}


def _signal(option: Option, script: Script) -> Keys:
    found = re.fullmatch(r"(?:[RB]{1,2}:)?(?:SIG)?(\w+)(?:@(\d{1,5}))?", option.value.upper())
    if not found:
        raise ValueError("Write it as in TERM@120.")
    grace = format_seconds(int(found[2] or 60))
    if found[1] not in ("TERM", "15"):
        what = f"At its time limit the job gets TERM instead, and then {grace} to save."
        script.note(option, f"{what} Have it save on TERM.")
    return {"grace_period": grace}


def _chdir(option: Option, script: Script) -> Keys:
    if option.value in (".", "./", ""):
        return {}
    if option.value.startswith(("/", "..")):
        script.note(option, "What the job writes there is not among its outputs in the portal.")
    return {"sbatch": {"chdir": option.value}}


def _for_srun(variable: str) -> Callable[[Option, Script], Keys]:
    """`sbatch` itself only hands these on."""
    return lambda option, script: {"env": {variable: option.value}}


READERS: dict[str, Callable[[Option, Script], Keys]] = {
    **dict.fromkeys(NAMES, _one_name),
    "job-name": lambda option, script: {"name": option.value},
    "comment": lambda option, script: {"notes": option.value},
    "gpu-bind": _for_srun("SLURM_GPU_BIND"),
    "distribution": _for_srun("SLURM_DISTRIBUTION"),
    "time": _time,
    "array": _array,
    "export": _export,
    "signal": _signal,
    "chdir": _chdir,
}
