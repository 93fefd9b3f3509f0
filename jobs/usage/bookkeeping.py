"""The periodic work on the ledger."""

import time

from django.utils import timezone

from devices.locks import lock
from jobs.models import Books
from jobs.usage import rollups

# A backlog is worked off over several turns, and with pauses in which other writers get theirs.
TURN_SECONDS = 7
PAUSE_SECONDS = 0.11  # SQLite lets a writer that waits try again every 0.1 s.


def keep_books() -> None:
    with lock("keep-books", wait=False) as held:
        if not held:
            return
        if Books.read().time_zone != (zone := timezone.get_default_timezone_name()):
            rollups.discard(zone)
        deadline = time.monotonic() + TURN_SECONDS
        while rollups.roll_up() and time.monotonic() < deadline:
            time.sleep(PAUSE_SECONDS)
