"""What is done to several jobs at once, and to a job's tags and notes."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import pluralize
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme, urlencode
from django.views.decorators.http import require_POST

from jobs.access import signed_in, visible_job
from jobs.errors import Invalid
from jobs.lifecycle.editing import annotate_job
from jobs.lifecycle.submission import cancel_job, rerun_job
from jobs.models import Job
from jobs.spec.variables import MAX_SWEEP_JOBS

PROBLEMS_SHOWN = 5


@require_POST
def act(request: HttpRequest) -> HttpResponse:
    """One job that is refused does not stop the rest."""
    user, action = signed_in(request), request.POST.get("action")
    ids = [n[:18] for n in request.POST.getlist("job") if n.isascii() and n.isdecimal()]
    jobs = Job.objects.visible_to(user).filter(pk__in=ids[:MAX_SWEEP_JOBS]).order_by("id")
    if action == "compare":
        return redirect(f"{reverse('compare')}?{urlencode({'job': ids}, doseq=True)}")
    done: dict[int, Job] = {}
    problems = []
    # The youngest first, or each cancel would make room for the next to start.
    for job in jobs if action == "rerun" else jobs.unfinished().reverse():
        try:
            if action == "rerun":
                renumbered = {old: new.pk for old, new in done.items()}
                done[job.pk] = rerun_job(job, by=user, renumbered=renumbered)
            elif action == "cancel":
                cancel_job(job, by=user)
                done[job.pk] = job
        except (Invalid, PermissionDenied) as refusal:
            problems.append(f"Job {job.pk}: {refusal}")
    for problem in problems[:PROBLEMS_SHOWN]:
        messages.error(request, problem)
    verb = "Submitted" if action == "rerun" else "Cancelled"
    refused = f" Refused: {len(problems)}." * bool(problems)
    messages.info(request, f"{verb} {len(done)} job{pluralize(done)}.{refused}")
    if url_has_allowed_host_and_scheme(back := request.POST.get("next", ""), None):
        return redirect(back if back.startswith("/") else reverse("jobs"))
    return redirect(done.popitem()[1] if len(done) == 1 else "jobs")


@require_POST
def annotate(request: HttpRequest, job_id: int) -> HttpResponse:
    job = visible_job(request, job_id)
    changes = {key: request.POST.get(key, "").strip() for key in ("tags", "notes")}
    try:
        annotate_job(job, changes, by=signed_in(request))
    except Invalid as refusal:
        return HttpResponse(str(refusal), "text/plain")
    return HttpResponse("Saved.", "text/plain")
