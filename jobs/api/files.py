from typing import Any

from django.core.exceptions import TooManyFilesSent
from django.http import HttpRequest
from drf_spectacular.utils import extend_schema
from rest_framework import status
from rest_framework.exceptions import ParseError
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from jobs.access import signed_in
from jobs.api.errors import require_length
from jobs.api.serializers import UploadSerializer
from jobs.errors import Invalid
from jobs.uploads import LimitedUploadHandler, store_upload

FORM = {
    "type": "object",
    "properties": {"file": {"type": "string", "format": "binary"}},
    "required": ["file"],
}


class FilesView(APIView):
    parser_classes = [MultiPartParser]

    def initialize_request(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Request:
        request.upload_handlers = [LimitedUploadHandler(request)]
        return super().initialize_request(request, *args, **kwargs)

    @extend_schema(request={"multipart/form-data": FORM}, responses={201: UploadSerializer})
    def post(self, request: Request) -> Response:
        """Upload a file or an archive, for use in a job's `files`."""
        require_length(request, "file")
        try:
            received = request.FILES.getlist("file")
        except (ParseError, TooManyFilesSent):
            received = []
        if len(received) != 1:
            raise Invalid.of("file", "Send one file, as the multipart field `file`.")
        upload = store_upload(signed_in(request), received[0])
        return Response(UploadSerializer(upload).data, status.HTTP_201_CREATED)
