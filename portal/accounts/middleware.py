from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.contrib.auth.middleware import LoginRequiredMiddleware
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.utils.http import url_has_allowed_host_and_scheme
from django_htmx.http import HttpResponseClientRefresh

from portal.accounts.signing_in import repeated_password_change


class SignInRequiredMiddleware(LoginRequiredMiddleware):
    def handle_no_permission(self, request: HttpRequest, view_func: Callable[..., Any]) -> Any:
        # Redirecting a refresh would put the sign-in page inside the part being refreshed.
        if "HX-Request" in request.headers:
            is_poll = request.method == "GET"
            return HttpResponseClientRefresh() if is_poll else HttpResponse(status=204)
        if request.method != "POST":
            return super().handle_no_permission(request, view_func)
        if done := repeated_password_change(request):
            return done
        # Signing in ends with a GET, which the form's own address may not take.
        messages.warning(request, "You had been signed out, so that was not done. Try it again.")
        return redirect_to_login(_page_of_form(request))

    def process_response(self, request: HttpRequest, response: HttpResponse) -> HttpResponse:
        # Such an address can still come from the browser's history, or a link to the sign-in page.
        if response.status_code == 405 and request.method == "GET" and not response.content:
            response.content = render_to_string("405.html")
        return response


def _page_of_form(request: HttpRequest) -> str:
    referrer = request.headers.get("Referer", "")
    if not url_has_allowed_host_and_scheme(referrer, {request.get_host()}):
        return "/"
    return urlsplit(referrer)._replace(scheme="", netloc="").geturl() or "/"
