from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from jobs.access import signed_in
from jobs.board import board


def devices(request: HttpRequest) -> HttpResponse:
    clusters = board(signed_in(request))
    context = {
        "clusters": clusters,
        "free_gpus": sum(cluster.free_gpus for cluster in clusters),
        "gpus": sum(len(cluster.gpus) for cluster in clusters),
    }
    return render(request, "jobs/devices.html", context)
