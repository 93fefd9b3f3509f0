from typing import Any

from rest_framework.pagination import CursorPagination
from rest_framework.response import Response


class Paging(CursorPagination):
    """`{next, results}`. A cursor costs the same on any page, and needs no count."""

    ordering = "id"
    page_size = 100
    page_size_query_param = "limit"
    max_page_size = 1000

    def get_paginated_response(self, data: Any) -> Response:
        return Response({"next": self.get_next_link(), "results": data})

    def get_paginated_response_schema(self, schema: dict[str, Any]) -> dict[str, Any]:
        described = super().get_paginated_response_schema(schema)
        del described["properties"]["previous"]
        return described


class NewestFirst(Paging):
    ordering = "-id"
    page_size = 50
