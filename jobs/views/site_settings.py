"""The admin's page for what every job gets."""

from typing import Any

from django.contrib import messages
from django.forms import ModelForm, modelform_factory
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from devices.models import Cluster
from jobs.access import signed_in_admin
from jobs.models import Environment, Variable

FORMS: "dict[str, type[ModelForm[Any]]]" = {
    "environment": modelform_factory(Environment, fields=["name", "path"]),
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
    return render(request, "jobs/settings.html", context)
