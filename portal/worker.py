"""The Celery app as workers load it: with Django, and so with the tasks."""

import os
from typing import Any

from celery.signals import worker_ready

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

from portal.celery import app  # Celery sets Django up if the variable is there first.

app.autodiscover_tasks()


@worker_ready.connect
def catch_up(**kwargs: Any) -> None:
    """Adopt running jobs now, rather than when beat next comes round."""
    for entry in app.conf.beat_schedule.values():
        app.send_task(entry["task"], entry["args"], **entry["options"])
