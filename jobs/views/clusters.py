"""The admin's pages for a cluster: connecting it, and what to do when it is gone."""

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from devices.models import Cluster
from jobs.clusters.accounts import unmap_user
from jobs.clusters.backends import connected, known_backend, traits_of
from jobs.clusters.checking import check_cluster
from jobs.clusters.saving import save_cluster
from jobs.engines.registry import connectable
from jobs.lifecycle import lost
from jobs.lifecycle.retiring import remove_cluster, restore_cluster, retire_cluster
from jobs.people.access import signed_in_admin, visible_job
from jobs.templatetags.display import hours
from jobs.usage.ledger import groups
from jobs.usage.ledger.aliases import map_account
from jobs.usage.ledger.history_windows import progress_of
from jobs.views.cluster_forms import AccountForm, ClusterForm, GroupForm


def _connected(request: HttpRequest, cluster_id: int) -> Cluster:
    signed_in_admin(request)
    return get_object_or_404(connected(), pk=cluster_id)


def _unsaved(request: HttpRequest) -> Cluster:
    kind = request.GET.get("engine") or next(iter(connectable()))
    if kind not in connectable():
        raise Http404("There is no such kind of cluster.")
    return Cluster(engine=kind)


def cluster_page(request: HttpRequest, cluster_id: int | None = None) -> HttpResponse:
    by = signed_in_admin(request).username
    saved = _connected(request, cluster_id) if cluster_id else None
    cluster = saved or _unsaved(request)
    backend = known_backend(cluster)
    form = (
        ClusterForm(request.POST if "save" in request.POST else None, cluster) if backend else None
    )
    mapping = AccountForm(request.POST if "map" in request.POST else None, cluster)
    grouping = GroupForm(request.POST if "map-group" in request.POST else None, cluster)
    try:
        if form and form.is_valid():
            return redirect("cluster", save_cluster(cluster, form.changes(), by=by).pk)
        if saved and mapping.is_valid():
            person, name = mapping.cleaned_data["person"], mapping.cleaned_data["account"]
            map_account(saved, person, name, by=by)
            return redirect("cluster", saved.pk)
        if saved and grouping.is_valid():
            name, team = grouping.cleaned_data["group"], grouping.cleaned_data["team"]
            if moved := groups.map_group(saved, name, team, by=by):
                messages.success(request, f"{hours(moved)} past GPU-hours went to {team}.")
            return redirect("cluster", saved.pk)
        if saved and "remove" in request.POST:
            remove_cluster(saved, by=by)
            return redirect("settings")
        if saved and _act(request, saved, by):
            return redirect("cluster", saved.pk)
    except ValidationError as error:
        if form and form.is_bound:
            form.add_error(None, error)
        else:
            messages.error(request, " ".join(error.messages))
    context = {
        "cluster": saved,
        "form": form,
        "backend": backend,
        "traits": traits_of(cluster),
        "mapping": mapping,
        "accounts": saved.accounts.select_related("user") if saved else [],
        "history": progress_of(saved) if saved and not saved.retired_at else None,
        "grouping": grouping,
        "groups": saved.groups.select_related("team") if saved else [],
        "unmapped": lambda: groups.unmapped_groups(cluster),
        "has_had_jobs": saved and saved.jobs.exists(),
        "out_of_sight": len(lost.jobs_out_of_sight(saved)) if saved else 0,
    }
    status = 400 if (form and form.errors) or mapping.errors or grouping.errors else 200
    return render(request, "jobs/cluster.html", context, status=status)


def _act(request: HttpRequest, cluster: Cluster, by: str) -> bool:
    """Return whether one of the buttons was pressed."""
    if (row := request.POST.get("unmap", "")).isdecimal():
        if mapped := cluster.accounts.filter(pk=row[:18]).first():
            unmap_user(cluster, mapped.user, by=by)
    elif (row := request.POST.get("unmap-group", "")).isdecimal():
        if group := cluster.groups.filter(pk=row[:18]).first():
            groups.unmap_group(group, by=by)
    elif "mark-lost" in request.POST:
        if count := lost.mark_all_lost(cluster, by=by):
            messages.success(request, f"Marked {count} job{pluralize(count)} lost.")
    elif "retire" in request.POST:
        retire_cluster(cluster, by=by)
    elif "restore" in request.POST:
        restore_cluster(cluster, by=by)
    else:
        return False
    return True


@require_POST
def mark_job_lost(request: HttpRequest, job_id: int) -> HttpResponse:
    job = visible_job(request, job_id)
    try:
        lost.mark_lost(job, by=signed_in_admin(request).username)
    except ValidationError as refusal:
        messages.error(request, " ".join(refusal.messages))
    return redirect(job)


@require_POST
def checks(request: HttpRequest, cluster_id: int) -> HttpResponse:
    cluster = _connected(request, cluster_id)
    is_pressed = "trial" in request.POST  # Otherwise the page has only been opened.
    findings = list(check_cluster(cluster, trial=is_pressed, retry=is_pressed))
    return render(request, "jobs/_checks.html", {"findings": findings})
