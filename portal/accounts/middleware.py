from collections.abc import Callable
from typing import Any

from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.http import HttpRequest, HttpResponse
from django_htmx.http import HttpResponseClientRefresh


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        # Redirecting a refresh would put the sign-in page inside the part being refreshed.
        if "HX-Request" in request.headers:
            is_poll = request.method == "GET"
            return HttpResponseClientRefresh() if is_poll else HttpResponse(status=204)
        return super().handle_no_permission(request, view_func)
