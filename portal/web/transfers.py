"""Counts each person's uploads and downloads that are under way in this process."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from django.http import HttpRequest, HttpResponse

MAX_TRANSFERS = 500
# Of all who have not signed in, together. Nothing that they need is large.
MAX_STRANGERS_TRANSFERS = 16
REQUEST = "gpuyard.request"

_under_way: Counter[int | None] = Counter()
_counting = threading.Lock()


class TooManyTransfers(Exception):
    def __init__(self, most: int) -> None:
        super().__init__(
            f"You have {most} uploads and downloads under way, which is the most. "
            "Try again when one has ended."
        )


def show_request_to_server(
    get_response: Callable[[HttpRequest], HttpResponse],
) -> Callable[[HttpRequest], HttpResponse]:
    """Middleware. Static files are answered before it, so they are nobody's transfers."""

    def middleware(request: HttpRequest) -> HttpResponse:
        if REQUEST in request.META:
            request.META[REQUEST] = request
        return get_response(request)

    return middleware


@contextmanager
def counted(person: int | None) -> Iterator[None]:
    most = MAX_TRANSFERS if person else MAX_STRANGERS_TRANSFERS
    with _counting:
        if _under_way[person] >= most:
            raise TooManyTransfers(most)
        _under_way[person] += 1
    try:
        yield
    finally:
        with _counting:
            _under_way[person] -= 1
