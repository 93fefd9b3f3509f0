"""Reads each row of a table of events once."""

from typing import Any

from django.db.models import Max, Model, Q
from django.utils import timezone

from portal.models import Bookmark

BATCH = 2000
# PostgreSQL hands out ids before the commit, so a lower one can appear after a higher one. An id
# that was rolled back never does.
GAP_SECONDS = 3600
MAX_GAPS = 5000


def bookmark_of(model: type[Model]) -> Bookmark:
    """A new one starts at the end: the past is nobody's news."""
    rows = model._default_manager
    start: dict[str, Any] = {"last": lambda: rows.aggregate(last=Max("pk", default=0))["last"]}
    return Bookmark.objects.get_or_create(start, table=model._meta.db_table)[0]


def unread_ids(model: type[Model], bookmark: Bookmark) -> list[int]:
    """Moves `bookmark` on. Save it once the rows are dealt with."""
    now, gaps = timezone.now().timestamp(), dict(bookmark.gaps)
    unread = model._default_manager.filter(Q(pk__gt=bookmark.last) | Q(pk__in=list(gaps)))
    ids = list(unread.order_by("pk").values_list("pk", flat=True)[:BATCH])
    last = max([bookmark.last, *ids])
    gaps |= dict.fromkeys(range(max(bookmark.last, last - MAX_GAPS) + 1, last), now)
    for pk in ids:
        gaps.pop(pk, None)
    bookmark.last = last
    bookmark.gaps = [[pk, at] for pk, at in gaps.items() if now - at < GAP_SECONDS][-MAX_GAPS:]
    return ids
