"""Which layers of isolation this machine gives its jobs."""

import os
from collections.abc import Iterator

from django.conf import settings

from jobs.checks.finding import Finding
from jobs.lifecycle.engines import missing_isolation
from jobs.runner.isolation import BUBBLEWRAP, DEVICE_CGROUP, MEMORY_CGROUP


def check_isolation() -> Iterator[Finding]:
    missing = missing_isolation()
    for layer, given in {
        BUBBLEWRAP: "Local jobs see only the system, their own folders and their own devices.",
        DEVICE_CGROUP: "The kernel denies a job every device but its own.",
        MEMORY_CGROUP: "The kernel holds each task to its memory.",
    }.items():
        subject, required = f"Isolation ({layer})", layer in settings.REQUIRED_ISOLATION
        if layer not in missing:
            yield Finding("ok", subject, given + " It is required." * required)
        elif required:
            refused = "GPUYARD_REQUIRED_ISOLATION asks for it, so local jobs are refused."
            yield Finding("failure", subject, f"{refused} {missing[layer]}")
        elif layer == BUBBLEWRAP:
            yield Finding("warning", subject, f"Local jobs run unconfined: {missing[layer]}")
        elif layer == MEMORY_CGROUP:
            watched = "Memory is only watched, so a task can go over for a moment."
            yield Finding("warning", subject, f"{watched} {missing[layer]}")
        elif BUBBLEWRAP in missing:
            exposed = "A job can open other jobs' devices."
            yield Finding("warning", subject, f"{exposed} {missing[layer]}")
        else:
            yield Finding("ok", subject, f"Not used; bubblewrap hides devices. {missing[layer]}")
    for folder in settings.READABLE_FOLDERS:
        if not os.path.isdir(folder):
            advice = "Mount it, or take it out of GPUYARD_READABLE_FOLDERS."
            yield Finding("warning", "Readable folders", f"{folder} is not a folder. {advice}")
