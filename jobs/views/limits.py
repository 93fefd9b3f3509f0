"""How limits and budgets stand, where admins set them, and the log of who did."""

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from jobs.access import signed_in, signed_in_admin
from jobs.models import AuditEntry, Limit
from jobs.usage.budgets import standings
from jobs.usage.idle_policy import policy_in_words
from jobs.usage.limit_forms import IdlePolicyForm, LimitForm

AUDIT_PAGE = 100


def limits(request: HttpRequest) -> HttpResponse:
    user = signed_in_admin(request) if request.method == "POST" else signed_in(request)
    found = standings(Limit.objects.visible_to(user))
    context: dict[str, object] = {"standings": found, "policy": policy_in_words()}
    if not user.is_superuser:
        return render(request, "jobs/limits.html", context)
    whose = request.GET.get("for")
    current = next((vars(each.limit) for each in found if str(each.limit) == whose), {})
    posted = {name: request.POST if name in request.POST else None for name in ("limit", "idle")}
    forms: dict[str, LimitForm | IdlePolicyForm] = {
        "limit_form": LimitForm(posted["limit"], {**current, "whose": whose}),
        "idle_form": IdlePolicyForm(posted["idle"]),
    }
    for form in forms.values():
        if form.is_valid():
            messages.success(request, form.save(by=user.username))
            return redirect("limits")
    status = 400 if any(form.errors for form in forms.values()) else 200
    return render(request, "jobs/limits.html", context | forms, status=status)


def audit_log(request: HttpRequest) -> HttpResponse:
    signed_in_admin(request)
    entries, kind = AuditEntry.objects.all(), request.GET.get("kind", "")
    if kind in AuditEntry.Kind.values:
        entries = entries.filter(kind=kind)
    if (before := request.GET.get("before", "")).isdecimal():
        entries = entries.filter(pk__lt=int(before[:18]))
    page = list(entries[: AUDIT_PAGE + 1])
    context = {
        "entries": page[:AUDIT_PAGE],
        "older": page[AUDIT_PAGE - 1].pk if page[AUDIT_PAGE:] else None,
        "kind": kind,
        "kinds": AuditEntry.Kind.choices,
    }
    return render(request, "jobs/audit.html", context)
