from typing import Any

from rest_framework.generics import ListAPIView
from rest_framework.request import Request
from rest_framework.response import Response

from devices.models import Device, Node
from jobs.access import signed_in
from jobs.api.serializers import DeviceSerializer, NodeSerializer
from jobs.board import slots_of


class NodeListView(ListAPIView[Node]):
    """Every cluster's nodes."""

    queryset = Node.objects.select_related("cluster")
    serializer_class = NodeSerializer


class DeviceListView(ListAPIView[Any]):
    """Every device, with its latest readings and who holds it."""

    queryset = Device.objects.select_related("node__cluster")
    serializer_class = DeviceSerializer

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        slots = slots_of(self.paginate_queryset(self.get_queryset()) or [], signed_in(request))
        return self.get_paginated_response(self.get_serializer(slots, many=True).data)
