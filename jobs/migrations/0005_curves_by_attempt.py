import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0004_masks"),
    ]

    operations = [
        migrations.CreateModel(
            name="MetricSearch",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("large_folders", models.JSONField(default=dict)),
            ],
        ),
        migrations.RemoveConstraint(
            model_name="curve",
            name="one_curve",
        ),
        migrations.AddField(
            model_name="curve",
            name="attempt",
            field=models.IntegerField(default=1),
        ),
        migrations.AddField(
            model_name="curve",
            name="counting",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="metricfile",
            name="header",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="metricfile",
            name="is_gone",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="metricfile",
            name="modified_at",
            field=models.FloatField(default=0),
        ),
        migrations.AddConstraint(
            model_name="curve",
            constraint=models.UniqueConstraint(
                fields=("file", "name", "attempt"), name="one_curve"
            ),
        ),
        migrations.AddField(
            model_name="metricsearch",
            name="job",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="jobs.job"
            ),
        ),
    ]
