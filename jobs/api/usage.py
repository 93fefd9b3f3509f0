from typing import Any

from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework.renderers import BaseRenderer, JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from jobs.access import signed_in
from jobs.api.serializers import UsageSerializer
from jobs.errors import Invalid
from jobs.usage.export import as_csv
from jobs.usage.forms import UsageForm
from jobs.usage.report import GROUPS, Report


class CsvRenderer(BaseRenderer):
    media_type = "text/csv"
    format = "csv"

    def render(self, data: Any, media_type: Any = None, context: Any = None) -> Any:
        if isinstance(data, Report):
            return as_csv(data)
        context["response"]["Content-Type"] = JSONRenderer.media_type
        return JSONRenderer().render(data)


class UsageView(APIView):
    renderer_classes = [JSONRenderer, CsvRenderer]

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        if request.query_params.get("format", "") not in ("", "json", "csv"):
            raise Invalid.of("format", "Choose json or csv.")
        super().initial(request, *args, **kwargs)

    @extend_schema(
        parameters=[
            OpenApiParameter(
                "from", OpenApiTypes.DATE, description="Default: 29 days before `to`."
            ),
            OpenApiParameter("to", OpenApiTypes.DATE, description="Included. Default: today."),
            OpenApiParameter("group_by", str, enum=GROUPS, default="user"),
        ],
        responses={(200, "application/json"): UsageSerializer, (200, "text/csv"): str},
    )
    def get(self, request: Request) -> Response:
        """GPU-hours: your own and your teams', or everyone's for an admin."""
        form = UsageForm(request.query_params)
        if not form.is_valid():
            raise Invalid({field: list(map(str, texts)) for field, texts in form.errors.items()})
        report = form.report(signed_in(request))
        if request.accepted_renderer.format == "csv":
            name = f"gpu-hours-by-{report.group_by}-{report.days[0]}-to-{report.days[-1]}.csv"
            return Response(report, headers={"Content-Disposition": f"attachment; filename={name}"})
        return Response(UsageSerializer(report).data)
