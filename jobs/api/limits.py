from rest_framework import serializers

from jobs.models import AuditEntry
from jobs.usage.budgets import Standing


class StandingSerializer(serializers.Serializer[Standing]):
    team = serializers.CharField(source="limit.team", allow_null=True)
    user = serializers.CharField(source="limit.user", allow_null=True)
    gpus = serializers.IntegerField(source="limit.gpus", allow_null=True)
    gpus_held = serializers.IntegerField(help_text="By guaranteed jobs.")
    monthly_gpu_hours = serializers.FloatField(source="limit.monthly_gpu_hours", allow_null=True)
    enforced = serializers.BooleanField(source="limit.enforced")
    gpu_hours = serializers.FloatField(help_text="This month, so far.")
    projected_gpu_hours = serializers.FloatField(source="projected")
    runs_out_on = serializers.DateField(allow_null=True, help_text="Null if it lasts the month.")


class AuditEntrySerializer(serializers.ModelSerializer[AuditEntry]):
    class Meta:
        model = AuditEntry
        fields = ["at", "by", "kind", "subject", "text"]
