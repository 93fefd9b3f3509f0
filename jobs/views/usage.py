from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.utils.html import escape

from jobs.access import signed_in
from jobs.usage.forms import UsageForm
from jobs.usage.report import Report, Row, tally, usage_report
from jobs.usage.scope import GROUPS, UNNAMED

CHART_SERIES = 7
PRESET_DAYS = (7, 30, 90, 365)


def usage(request: HttpRequest) -> HttpResponse:
    form, today = UsageForm(request.GET), timezone.localdate()
    context: dict[str, Any] = {
        "form": form,
        "groups": GROUPS,
        "presets": [(n, today - timedelta(days=n - 1), today) for n in PRESET_DAYS],
    }
    if not form.is_valid():
        context["query"] = request.GET.dict()
        return render(request, "jobs/usage.html", context, status=400)
    report = usage_report(form.scope(signed_in(request)), form.cleaned_data["group_by"])
    query = {name: str(value) for name, value in form.cleaned_data.items() if value}
    context |= {
        "query": query,
        "report": report,
        "rows": [(row, _jobs_link(report, row)) for row in report.rows],
        "all_jobs": _jobs_link(report, None),
        "largest": max((row.hours.held for row in report.rows), default=0),
        "chart": _chart(report),
        "csv": f"{reverse('api-usage')}?{urlencode(query | {'format': 'csv'})}",
    }
    return render(request, "jobs/usage.html", context)


def _jobs_link(report: Report, row: Row | None) -> str | None:
    query: dict[str, object] = {"gpus_from": report.days[0], "gpus_to": report.days[-1]}
    if row and report.group_by == "day":
        query = dict.fromkeys(query, row.key)
    elif row:
        # The list has no filter for these. A row's state is that of an attempt, not of its job:
        # a job that succeeded on its retry has hours under "failed" too.
        if report.group_by not in ("user", "team", "cluster") or row.key in UNNAMED.values():
            return None
        query[report.group_by] = row.key
    return f"{reverse('jobs')}?{urlencode(query)}"


def _chart(report: Report) -> dict[str, Any]:
    is_by_time = report.group_by in ("day", "week", "month")
    rows = [Row("total", report.total)] if is_by_time else report.rows
    found = tally(report.scope, "day", *([] if is_by_time else [report.group_by]))
    held = {(*key, "total")[:2]: hours.held for key, hours in found.items()}
    groups = [(row.key, [row]) for row in rows]
    if len(rows) > CHART_SERIES + 1:
        groups[CHART_SERIES:] = [(f"{len(rows) - CHART_SERIES} others", rows[CHART_SERIES:])]
    series = [
        {
            # plotly.js reads a little HTML in labels.
            "name": escape(name),
            "y": [
                round(sum(held.get((str(day), row.key), 0) for row in group), 4)
                for day in report.days
            ],
        }
        for name, group in groups
    ]
    return {"days": [day.isoformat() for day in report.days], "series": series}
