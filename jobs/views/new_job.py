from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from jobs.access import signed_in
from jobs.errors import Invalid
from jobs.example import submit_example
from jobs.forms import JobForm, SpecForm, YamlForm
from jobs.lifecycle.outlook import offers, outlook_of
from jobs.lifecycle.submission import submit_job
from jobs.localization.archives import SUFFIXES
from jobs.models import ServerFolder, Upload
from jobs.uploads import too_large

RECENT_UPLOADS = 30


def _form(request: HttpRequest, data: object) -> SpecForm:
    return (YamlForm if "yaml" in request.GET else JobForm)(signed_in(request), data)


def new_job(request: HttpRequest) -> HttpResponse:
    form = _form(request, request.POST if request.method == "POST" else None)
    if form.is_valid():
        try:
            job = submit_job(owner=form.owner, spec=form.parsed)
        except Invalid as refusal:
            form.refuse(refusal)
        else:
            for note in form.notes:
                messages.warning(request, note)
            return redirect(job)
    if not form.is_bound and (uri := request.GET.get("file")):
        if upload := Upload.objects.visible_to(form.owner).at(uri):
            form.attach(upload)
        else:
            messages.error(request, "That file has been deleted, or is not yours to use.")
    context = {
        "uploads": Upload.objects.filter(owner=form.owner).order_by("-created_at")[:RECENT_UPLOADS],
        "folders": ServerFolder.objects.visible_to(form.owner),
        "form": form,
        "as_yaml": isinstance(form, YamlForm),
        "offers": offers(),
        "upload_rules": {
            "maxBytes": settings.MAX_UPLOAD_MIB << 20,
            "tooLarge": too_large(),
            "archives": SUFFIXES,
        },
    }
    return render(request, "jobs/new.html", context, status=400 if form.errors else 200)


@require_POST
def check(request: HttpRequest) -> HttpResponse:
    """What is free, and what would become of the job as it is typed so far."""
    data = request.POST.copy()
    if not data.get("command", "").strip():
        data["command"] = "true"
    form = _form(request, data)
    context: dict[str, object] = {
        "offers": offers(),
        "form": form if data.get("spec", "-").strip() else None,
    }
    if form.is_valid():
        context["outlook"] = outlook_of(form.owner, form.parsed)
    return render(request, "jobs/_outlook.html", context)


@require_POST
def example(request: HttpRequest) -> HttpResponse:
    try:
        return redirect(submit_example(signed_in(request)))
    except Invalid as refusal:
        messages.error(request, str(refusal))
        return redirect("jobs")
