import io
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from django.http import FileResponse, HttpResponseBase
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from jobs.access import signed_in
from jobs.api.usage_serializers import HoursSerializer, UsageSerializer
from jobs.errors import Invalid
from jobs.usage.export import write_csv
from jobs.usage.forms import ScopeForm, UsageForm
from jobs.usage.report import usage_report
from jobs.usage.scope import COLUMNS, GROUPS, Scope

Form = TypeVar("Form", bound=ScopeForm)
DAYS = [
    OpenApiParameter("from", OpenApiTypes.DATE, description="Default: 29 days before `to`."),
    OpenApiParameter("to", OpenApiTypes.DATE, description="Included. Default: today."),
]
FILTERS = [
    OpenApiParameter(group, str, many=True, description=f"Only these keys of `group_by={group}`.")
    for group in COLUMNS
]


class CsvRenderer(BaseRenderer):
    """Lets a client ask for CSV. Tables are sent as files, so all that it renders is refusals."""

    media_type = "text/csv"
    format = "csv"

    def render(self, data: Any, media_type: Any = None, context: Any = None) -> Any:
        context["response"]["Content-Type"] = JSONRenderer.media_type
        return JSONRenderer().render(data)


class TableView(APIView):
    renderer_classes = [JSONRenderer, CsvRenderer]

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if request.query_params.get("format", "") not in ("", "json", "csv"):
            raise Invalid.of("format", "Choose json or csv.")
        super().initial(request, *args, **kwargs)

    def read(self, form_class: type[Form]) -> tuple[Scope, dict[str, Any]]:
        form = form_class(self.request.query_params)
        if not form.is_valid():
            raise Invalid({field: list(map(str, texts)) for field, texts in form.errors.items()})
        return form.scope(signed_in(self.request)), form.cleaned_data

    @property
    def wants_csv(self) -> bool:
        return self.request.accepted_renderer.format == "csv"


def csv_file(
    title: str, scope: Scope, columns: Iterable[str], rows: Iterable[Mapping[str, object]]
) -> FileResponse:
    """By way of a file, so that a long table neither fills memory nor keeps a transaction open."""
    text = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="")  # noqa: SIM115
    write_csv(text, columns, rows)
    file = text.detach()
    file.seek(0)
    name = f"{title}-{scope.first}-to-{scope.last}.csv"
    kind = "text/csv; charset=utf-8"
    return FileResponse(file, as_attachment=True, filename=name, content_type=kind)


class UsageView(TableView):
    @extend_schema(
        parameters=[
            *DAYS,
            OpenApiParameter("group_by", str, enum=GROUPS, default="user"),
            *FILTERS,
        ],
        responses={(200, "application/json"): UsageSerializer, (200, "text/csv"): str},
    )
    def get(self, request: Request) -> HttpResponseBase:
        """GPU-hours: your own and your teams', or everyone's for an admin."""
        scope, query = self.read(UsageForm)
        group = query["group_by"]
        data = UsageSerializer(usage_report(scope, group)).data
        if not self.wants_csv:
            return Response(data)
        rows = ({group: row["key"], **row} for row in data["rows"])
        return csv_file(f"gpu-hours-by-{group}", scope, [group, *HoursSerializer().fields], rows)
