"""From a number to the page that lists what is behind it."""

from urllib.parse import urlencode

from django.urls import reverse

from jobs.usage.scope import Scope


def address(page: str, scope: Scope, **more: object) -> str:
    query = {"from": scope.first, "to": scope.last, **scope.only, **more}
    return f"{reverse(page)}?{urlencode(query, doseq=True)}"


def link(scope: Scope, measure: str = "held") -> str:
    return address("usage-works", scope, measure=measure)
