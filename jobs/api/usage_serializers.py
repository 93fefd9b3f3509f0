from rest_framework import serializers

from jobs.usage.hours import Hours
from jobs.usage.report import Report


def part(source: str, text: str) -> serializers.FloatField:
    return serializers.FloatField(source=source, help_text=text)


class HoursSerializer(serializers.Serializer[Hours]):
    gpu_hours = part("held", "Busy, idle and not measured add up to this.")
    estimated_gpu_hours = part("estimated", "The part that is an estimate.")
    simulated_gpu_hours = part("simulated", "The part on simulated GPUs.")
    busy_gpu_hours = part("busy", "Measured, and in use.")
    idle_gpu_hours = part("idle", "Measured, and not in use.")
    unmeasured_gpu_hours = part("unmeasured", "Without readings.")
    lost_gpu_hours = part("lost", "In attempts that failed or were preempted, and not idle.")
    wasted_gpu_hours = part("wasted", "Idle and lost together.")
    outside_gpu_hours = part("outside", "The part used outside any job, as over ssh.")
    imported_gpu_hours = part("imported", "The part that is imported history.")
    unpriced_gpu_hours = part("unpriced", "The part on models that have no price.")
    cost = serializers.FloatField(source="cost_if_priced", allow_null=True)


class KeyedSerializer(serializers.Serializer):  # type: ignore[type-arg]
    """Its own fields, and beside them those of the object's `hours`."""

    def get_fields(self) -> dict[str, serializers.Field]:  # type: ignore[type-arg]
        hours = HoursSerializer().fields
        nested = {
            name: serializers.FloatField(
                source=f"hours.{field.source}",
                help_text=field.help_text,
                allow_null=field.allow_null,
            )
            for name, field in hours.items()
        }
        return {**super().get_fields(), **nested}


class UsageRowSerializer(KeyedSerializer):
    key = serializers.CharField()


class UsageSerializer(serializers.Serializer[Report]):
    group_by = serializers.CharField()
    first_day = serializers.DateField(source="scope.first")
    last_day = serializers.DateField(source="scope.last")
    currency = serializers.CharField(source="scope.view.books.currency")
    total = HoursSerializer()
    rows = UsageRowSerializer(many=True)
