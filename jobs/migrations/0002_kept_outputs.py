from django.apps.registry import Apps
from django.conf import settings
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def start_afresh(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Waiting jobs give up their private copies, and sizes are measured again, as blocks."""
    attempts, jobs = (apps.get_model("jobs", name).objects for name in ("Attempt", "Job"))
    waiting = attempts.filter(ended_at=None, launched_at=None, job__cluster__engine="local")
    waiting.update(prepared_at=None)
    jobs.filter(stored_bytes__gt=0).update(stored_bytes=None)


class Migration(migrations.Migration):
    dependencies = [
        ("devices", "0001_initial"),
        ("jobs", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="disk_needed",
            field=models.PositiveBigIntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="job",
            name="pinned",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "The command failed"),
                    ("out_of_memory", "Out of memory"),
                    ("time_limit", "Time limit reached"),
                    ("preempted", "Preempted"),
                    ("lost", "Lost"),
                    ("localization", "Files could not be put in place"),
                    ("launch", "Could not start"),
                    ("cancelled", "Cancelled"),
                    ("dependency", "The job that it follows did not succeed"),
                    ("requeued", "Its files had to be put in place again"),
                    ("idle", "Left its GPUs idle"),
                ],
                max_length=30,
            ),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="kind",
            field=models.CharField(
                choices=[
                    ("limit", "Limit"),
                    ("role", "Role"),
                    ("drain", "Drain"),
                    ("import", "Import"),
                    ("outputs", "Outputs"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="event",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "The command failed"),
                    ("out_of_memory", "Out of memory"),
                    ("time_limit", "Time limit reached"),
                    ("preempted", "Preempted"),
                    ("lost", "Lost"),
                    ("localization", "Files could not be put in place"),
                    ("launch", "Could not start"),
                    ("cancelled", "Cancelled"),
                    ("dependency", "The job that it follows did not succeed"),
                    ("requeued", "Its files had to be put in place again"),
                    ("idle", "Left its GPUs idle"),
                ],
                max_length=30,
            ),
        ),
        migrations.AlterField(
            model_name="job",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "The command failed"),
                    ("out_of_memory", "Out of memory"),
                    ("time_limit", "Time limit reached"),
                    ("preempted", "Preempted"),
                    ("lost", "Lost"),
                    ("localization", "Files could not be put in place"),
                    ("launch", "Could not start"),
                    ("cancelled", "Cancelled"),
                    ("dependency", "The job that it follows did not succeed"),
                    ("requeued", "Its files had to be put in place again"),
                    ("idle", "Left its GPUs idle"),
                ],
                max_length=30,
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("stored_bytes__gt", 0)),
                fields=["-stored_bytes"],
                name="largest",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("stored_bytes__gt", 0)),
                fields=["owner", "-stored_bytes"],
                name="largest_owner",
            ),
        ),
        migrations.RunPython(start_afresh, migrations.RunPython.noop),
    ]
