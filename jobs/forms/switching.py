"""From one way of writing a job to the other, with whatever has been typed so far."""

from contextlib import suppress
from typing import Any

from jobs.errors import WHOLE_SPEC, Invalid
from jobs.forms.base import SpecForm, YamlForm
from jobs.forms.fields import JobForm
from jobs.spec import load_json, load_yaml


def switched(form: SpecForm) -> SpecForm:
    """`form` itself, with its errors, if what it holds cannot even be read."""
    form.is_lenient = True
    if not form.is_valid():
        return form
    try:
        data = _keys(form.draft())
    except Invalid as refusal:
        form.refuse(refusal)
        return form
    if isinstance(form, JobForm):
        other: SpecForm = YamlForm(form.owner)
        other.show(data, form.cleaned_data["written"] * _is_untouched(form))
    else:
        other = JobForm(form.owner)
        other.show(data, form.data.get("spec", ""))
    return other


def _keys(document: Any) -> dict[str, Any]:
    if not isinstance(document := document or {}, dict):
        raise Invalid.of(WHOLE_SPEC, "The spec is not keys and values, each as `key: value`.")
    return document


def _is_untouched(form: JobForm) -> bool:
    """Whether the fields still say what their YAML did. Only then can its comments come back."""
    with suppress(Invalid):
        filled = JobForm(form.owner)
        filled.show(_keys(load_yaml(form.cleaned_data["written"])))
        return _contents(filled) == _contents(form)
    return False


def _contents(form: JobForm) -> list[Any]:
    texts = [
        (form[name].value() or form.default_of(name)).replace("\r\n", "\n").strip()
        for name in (*form.spec_fields(), "more")
    ]
    return [texts, load_json(form["attached"].value() or "[]")]
