"""The admin's page for what every job gets."""

import os
from typing import Any

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.forms import CheckboxSelectMultiple, ModelForm, Textarea, modelform_factory
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from devices.models import Cluster
from jobs.access import signed_in_admin
from jobs.models import DiagnosisRule, Environment, ServerFolder, Variable


class FolderForm(ModelForm):  # type: ignore[type-arg]
    """Like `gpuyard folder add`, it sets anew who may use a folder that is listed already."""

    class Meta:
        model = ServerFolder
        fields = ["path", "readers", "writers"]
        labels = {"readers": "Teams that may read", "writers": "Teams that may also write"}
        help_texts = {"writers": "Their rw entries change the folder itself."}
        widgets = {"readers": CheckboxSelectMultiple, "writers": CheckboxSelectMultiple}

    def clean_path(self) -> str:
        path: str = self.cleaned_data["path"]
        if not os.path.isabs(path) or not os.path.isdir(path):
            raise ValidationError("Give the full path of a folder that the portal can reach.")
        listed = ServerFolder.objects.filter(path=os.path.realpath(path)).first()
        self.instance = listed or self.instance
        return path


FORMS: "dict[str, type[ModelForm[Any]]]" = {
    "environment": modelform_factory(Environment, fields=["name", "path"]),
    "folder": FolderForm,
    "rule": modelform_factory(
        DiagnosisRule,
        fields=["name", "phrases", "cause", "advice"],
        widgets={"phrases": Textarea({"rows": 2, "placeholder": "no licence for * is free"})},
    ),
    "variable": modelform_factory(Variable, fields=["name", "value"]),
}


def site_settings(request: HttpRequest) -> HttpResponse:
    signed_in_admin(request)
    context: dict[str, Any] = {"clusters": Cluster.objects.filter(engine=Cluster.Engine.YARN)}
    for kind, form_class in FORMS.items():
        form = form_class(request.POST if f"add_{kind}" in request.POST else None, prefix=kind)
        existing = form.instance._meta.default_manager.all()
        if form.is_valid():
            messages.success(request, f"Added the {kind} {form.save()}.")
            return redirect("settings")
        if (doomed := request.POST.get(f"remove_{kind}", "")).isdecimal():
            existing.filter(pk=doomed).delete()
            messages.success(request, f"Removed the {kind}.")
            return redirect("settings")
        context[kind] = {"form": form, "existing": existing}
    context["folder"]["existing"] = ServerFolder.objects.prefetch_related("readers", "writers")
    return render(request, "jobs/settings.html", context)
