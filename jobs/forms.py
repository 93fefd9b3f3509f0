"""The job form. It only collects text: JobSpec does all of the checking."""

import json
import re
from abc import abstractmethod
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.template.defaultfilters import filesizeformat

from jobs.errors import WHOLE_SPEC, Invalid
from jobs.lifecycle.admission import admit, open_clusters
from jobs.models import Environment, Team, Upload
from jobs.models.site import DEFAULT_ENVIRONMENT
from jobs.spec import JobSpec, Resources, load_json, load_yaml, parse_spec
from jobs.submarine import convert_document, is_submarine

CODE = {"spellcheck": "false", "autocapitalize": "off", "autocomplete": "off"}


def _line(label: str, placeholder: str = "", help_text: str = "") -> forms.CharField:
    widget = forms.TextInput({"placeholder": placeholder, "autocomplete": "off"})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


def _code(label: str, rows: int, placeholder: str, help_text: str = "") -> forms.CharField:
    attributes = {"rows": rows, "placeholder": placeholder, "class": "font-monospace", **CODE}
    widget = forms.Textarea(attributes)
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


def _choice(label: str) -> forms.CharField:
    return forms.CharField(label=label, required=False, widget=forms.Select)


class SpecForm(forms.Form):
    """What the two ways of writing a job share: dropped files, and errors by field."""

    # Both are JSON from upload.js: entries for the spec, and its rows, which come back untouched
    # with a refused form.
    files = forms.CharField(required=False, widget=forms.HiddenInput)  # type: ignore[assignment]
    attached = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, owner: User, data: Any = None) -> None:
        super().__init__(data)
        self.owner = owner
        self.notes: list[str] = []  # What of a Submarine job file could not apply.
        self.entry_names: dict[str, str] = {}  # Those of attached entries, by their spec path.

    def attach(self, upload: Upload) -> None:
        row = {"uri": upload.uri, "name": upload.name, "detail": filesizeformat(upload.size)}
        self.initial["attached"] = json.dumps([row | {"target": ".", "mode": "rw"}])

    @abstractmethod
    def spec_data(self) -> Any:
        """What was typed, in the shape of a job file."""

    @abstractmethod
    def field_for(self, path: str) -> str | None:
        """The field under which an error at this path of the spec is shown."""

    def clean(self) -> dict[str, Any]:
        if self.errors:
            return self.cleaned_data
        try:
            data = self.spec_data()
            dropped = load_json(self.cleaned_data["files"] or "[]")
            if dropped and isinstance(dropped, list) and isinstance(data, dict):
                written = data.get("files") or []
                data["files"] = [*written, *dropped] if isinstance(written, list) else written
                if isinstance(written, list):
                    self._name_entries(first=len(written))
            spec = parse_spec(data)
            admit(self.owner, spec)
        except Invalid as refusal:
            self.refuse(refusal)
            return self.cleaned_data
        return {**self.cleaned_data, "parsed": spec}

    def _name_entries(self, first: int) -> None:
        rows = load_json(self.cleaned_data["attached"] or "[]")
        for index, row in enumerate(rows if isinstance(rows, list) else [], start=first):
            if isinstance(row, dict):
                self.entry_names[f"files.{index}"] = str(row.get("name"))

    def refuse(self, refusal: Invalid) -> None:
        for path, messages in refusal.messages.items():
            if name := self.entry_names.get(".".join(path.split(".")[:2])):
                self.add_error("files", [m if name in m else f"{name}: {m}" for m in messages])
                continue
            field = self.field_for(path)
            is_whole_field = path.removeprefix("resources.") in (field, WHOLE_SPEC)
            self.add_error(field, [m if is_whole_field else f"{path}: {m}" for m in messages])

    @property
    def parsed(self) -> JobSpec:
        spec: JobSpec = self.cleaned_data["parsed"]
        return spec


class JobForm(SpecForm):
    command = _code(
        "Command",
        3,
        "python train.py",
        "Runs in bash, among your files. Save results in $GPUYARD_OUTPUT_DIR.",
    )
    name = _line("Name", "From the command")
    environment = _choice("Environment")
    cluster = _choice("Cluster")
    team = _choice("Team")
    gpus = _line("GPUs", "0")
    cpus = _line("CPUs", "Automatic")
    memory = _line("Memory", "Automatic, or 16G")
    workers = _line("Workers", "1")
    time_limit = _line("Time limit", "None, or 12h")
    execution = _choice("Execution")
    retries = _line("Retries", "0")
    grace_period = _line("Grace period", "30s", "From TERM to KILL.")
    gpu_model = _line("GPU model", "Any")
    queue = _line("Queue", "The default")
    priority = _line("Priority", "0")
    node_label = _line("Node label", "Any node")
    image = _line("Docker image", "None")
    env = _code("Variables", 2, "LR=0.1", "One NAME=value on each line.")

    def __init__(self, owner: User, data: Any = None) -> None:
        super().__init__(owner, data)
        environments = Environment.objects.exclude(name__iexact=DEFAULT_ENVIRONMENT)
        teams = [*Team.objects.of(owner), *Team.objects.visible_to(owner)]
        clusters = open_clusters()
        self.offers_yarn = any(cluster.is_yarn for cluster in clusters)
        self.offers_priority = owner.is_superuser or Team.objects.managed_by(owner).exists()
        self.fields["execution"].widget.choices = [
            ("", "Guaranteed: keeps its GPUs until it ends"),
            ("opportunistic", "Opportunistic: uses spare GPUs, and gives way"),
        ]
        options = {
            "environment": [DEFAULT_ENVIRONMENT, *map(str, environments)],
            "cluster": list(map(str, clusters)),
            "team": [""] * (not Team.objects.of(owner)) + list(dict.fromkeys(map(str, teams))),
        }
        for field, names in options.items():
            self.fields[field].widget.choices = [(name, name or "No team") for name in names]
        for field in ("gpus", "cpus", "workers", "retries", "priority"):
            self.fields[field].widget.attrs["inputmode"] = "numeric"

    def spec_data(self) -> dict[str, Any]:
        data = {k: v for k, v in self.cleaned_data.items() if v and k not in SpecForm.base_fields}
        data.setdefault("command", "")
        if resources := {key: data.pop(key) for key in Resources.model_fields if key in data}:
            data["resources"] = resources
        if "env" in data:
            data["env"] = _variables(data["env"])
        return data

    def field_for(self, path: str) -> str | None:
        field = path.removeprefix("resources.").partition(".")[0]
        return field if field in self.fields else None


class YamlForm(SpecForm):
    spec = _code(
        "Job spec",
        16,
        "command: python train.py\nresources: {gpus: 1}\ntime_limit: 12h",
        "A Submarine job file works too.",
    )

    def spec_data(self) -> Any:
        document = load_yaml(self.cleaned_data["spec"])
        if not is_submarine(document):
            return document
        conversion = convert_document(document)
        self.notes = conversion.notes
        return conversion.spec.as_data()

    def field_for(self, path: str) -> str:
        return "spec"


def _variables(text: str) -> dict[str, str]:
    """As in a .env file: `export`, comments and quotes round a value are understood."""
    variables = {}
    for number, line in enumerate(map(str.strip, text.splitlines()), start=1):
        if not line or line.startswith("#"):
            continue
        name, equals, value = map(str.strip, line.removeprefix("export ").partition("="))
        if not equals or name in variables:
            problem = f"{name} is given twice" if equals else "write NAME=value"
            raise Invalid.of("env", f"Line {number}: {problem}.")
        quoted = re.fullmatch(r"""(["'])(.*)\1""", value)
        variables[name] = quoted[2] if quoted else value
    return variables
