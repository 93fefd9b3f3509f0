"""The Celery app as workers load it: with Django, and so with the tasks."""

import os
import warnings
from typing import Any

from celery.exceptions import SecurityWarning
from celery.signals import worker_ready

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "portal.settings")

from portal.celery import app  # Celery sets Django up if the variable is there first.

app.autodiscover_tasks()
# Celery warns against root. Its messages here are JSON that holds only ids, and it is as root
# that a worker can give tasks a user of their own.
warnings.filterwarnings("ignore", category=SecurityWarning)


@worker_ready.connect
def catch_up(**kwargs: Any) -> None:
    """Adopt running jobs now, rather than when beat next comes round."""
    for entry in app.conf.beat_schedule.values():
        app.send_task(entry["task"], entry["args"], **entry["options"])
