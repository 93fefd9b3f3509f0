from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from jobs.access import signed_in
from jobs.board import board, names_applications


def devices(request: HttpRequest) -> HttpResponse:
    clusters = board(signed_in(request))
    context = {
        "clusters": clusters,
        "names_applications": names_applications(signed_in(request)),
        "free_gpus": sum(cluster.free_gpus for cluster in clusters),
        "gpus": sum(cluster.gpu_count for cluster in clusters),
    }
    return render(request, "jobs/devices.html", context)
