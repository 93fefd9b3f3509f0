"""One error format: 400 has messages by field; every other status has `detail`."""

from typing import Any

from rest_framework import exceptions, status, views
from rest_framework.request import Request
from rest_framework.response import Response

from devices.errors import NotFound, Refused, Unreachable
from jobs.errors import Conflict, Invalid


def require_length(request: Request, field: str) -> None:
    """Django reads a chunked body as an empty one, which would be refused for the wrong reason."""
    if "Transfer-Encoding" in request.headers:
        raise Invalid.of(field, "Send the request with a Content-Length, not in chunks.")


def handle_exception(error: Exception, context: dict[str, Any]) -> Response | None:
    match error:
        case Invalid():
            return Response(error.messages, status.HTTP_400_BAD_REQUEST)
        case Conflict():
            return Response({"detail": str(error)}, status.HTTP_409_CONFLICT)
        case exceptions.UnsupportedMediaType():
            types = " or ".join(parser.media_type for parser in context["request"].parsers)
            error = exceptions.UnsupportedMediaType("", f"Send this with Content-Type {types}.")
        case NotFound():
            error = exceptions.NotFound(str(error))
        case Unreachable() | Refused():
            return Response({"detail": str(error)}, status.HTTP_503_SERVICE_UNAVAILABLE)
    return views.exception_handler(error, context)
