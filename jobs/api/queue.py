from django.http import HttpResponseBase
from drf_spectacular.utils import OpenApiParameter, inline_serializer
from rest_framework import serializers
from rest_framework.exceptions import NotFound
from rest_framework.request import Request
from rest_framework.response import Response

from devices.models import Cluster
from jobs.api.parsing import read_query
from jobs.api.serializers import TextOrNull
from jobs.api.tables import OFFSET, TableView, table_schema
from jobs.board.waiting import Entry, WaitingList
from jobs.clusters.backends import last_poll
from jobs.errors import Invalid
from jobs.people.access import signed_in


class WaitingSerializer(serializers.Serializer[Entry]):
    id = serializers.CharField(source="work.id", help_text="The cluster's.")
    shown_id = serializers.CharField(source="work.label", help_text="Such as 17_[0-5].")
    job = serializers.IntegerField(
        source="job.pk", allow_null=True, help_text="If it was started here, and you may see it."
    )
    name = TextOrNull(help_text="Null outside its team.")
    user = serializers.CharField()
    team = TextOrNull()
    queue = serializers.CharField(source="work.queue")
    position = serializers.IntegerField(source="work.position", allow_null=True)
    jobs = serializers.IntegerField(source="work.jobs", help_text="More than 1 for an array.")
    gpus = serializers.IntegerField(source="work.gpus", help_text="For each of `jobs`.")
    time_limit_seconds = serializers.IntegerField(source="work.time_limit_seconds", allow_null=True)
    why = serializers.CharField(source="work.why")
    submitted_at = serializers.DateTimeField(source="work.since_at", allow_null=True)
    estimated_start = serializers.DateTimeField(source="work.expected_at", allow_null=True)


class QueueQuerySerializer(serializers.Serializer[None]):
    cluster = serializers.CharField(required=False)
    q = serializers.CharField(allow_blank=True, default="")
    offset = serializers.IntegerField(min_value=0, max_value=10**9, default=0)


PAGE = {
    "next": serializers.URLField(allow_null=True),
    "results": WaitingSerializer(many=True),
    "polled_at": serializers.DateTimeField(),
    "partial": TextOrNull(help_text="What the scheduler hides from the portal."),
}


class QueueView(TableView):
    @table_schema(
        inline_serializer("WaitingPage", PAGE),
        OpenApiParameter("cluster", str, description="The default one, if it is left out."),
        OpenApiParameter("q", str, description="A user, team, queue or id, or part of a name."),
        OFFSET,
    )
    def get(self, request: Request) -> HttpResponseBase:
        """Everyone's waiting work on a cluster whose scheduler lists it, in turn."""
        asked = read_query(QueueQuerySerializer, request)
        if not (cluster := Cluster.objects.in_service().named_or_default(asked.get("cluster"))):
            raise NotFound("There is no such cluster.")
        waiting, seen = WaitingList(cluster, signed_in(request)), last_poll(cluster)
        if not (seen and cluster.polled_at and waiting.is_listed):
            advice = "Jobs that were started here are in `jobs/`."
            raise Invalid.of("cluster", f"{cluster} has not listed its queue. {advice}")
        rows = map(waiting.entry, waiting.matching(asked["q"]))
        response = self.listing("queue", None, WaitingSerializer(), rows, asked["offset"])
        if isinstance(response, Response):
            polled_at = serializers.DateTimeField().to_representation(cluster.polled_at)
            response.data |= {"polled_at": polled_at, "partial": seen.partial or None}
        return response
