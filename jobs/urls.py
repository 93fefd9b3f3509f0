from django.urls import path

from jobs import converters  # noqa: F401 (registers `hex`)
from jobs.views import (
    clusters,
    devices,
    files,
    hardware,
    job,
    job_list,
    new_job,
    queue,
    site_settings,
    usage,
)

urlpatterns = [
    path("jobs/", job_list.job_list, name="jobs"),
    path("jobs/new/", new_job.new_job, name="new-job"),
    path("jobs/new/check/", new_job.check, name="check-job"),
    path("jobs/example/", new_job.example, name="example-job"),
    path("jobs/<int:job_id>/", job.job_page, name="job"),
    path("jobs/<int:job_id>/outputs/", job.outputs, name="job-outputs"),
    path("jobs/<int:job_id>/cancel/", job.cancel, name="cancel-job"),
    path("jobs/<int:job_id>/priority/", job.priority, name="job-priority"),
    path("queue/", queue.queue, name="queue"),
    path("files/", files.file_list, name="files"),
    path("files/<hex:id>/", files.file_page, name="file"),
    path("files/<hex:id>/delete/", files.delete, name="delete-file"),
    path("files/partial/<hex:id>/discard/", files.discard_unfinished, name="discard-file"),
    path("devices/", devices.devices, name="devices"),
    path("devices.csv", devices.devices_csv, name="devices-csv"),
    path("devices/<int:device_id>/", hardware.device_page, name="device"),
    path("devices/nodes/<int:node_id>/", hardware.node_page, name="node"),
    path("usage/", usage.usage, name="usage"),
    path("settings/", site_settings.site_settings, name="settings"),
    path("settings/clusters/new/", clusters.cluster_page, name="new-cluster"),
    path("settings/clusters/<int:cluster_id>/", clusters.cluster_page, name="cluster"),
    path("settings/clusters/<int:cluster_id>/checks/", clusters.checks, name="check-cluster"),
]
