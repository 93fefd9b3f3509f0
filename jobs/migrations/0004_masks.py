from django.apps.registry import Apps
from django.db import migrations, models
from django.db.backends.base.schema import BaseDatabaseSchemaEditor


def remember_secrets(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """Stored jobs get their secrets' present values, and those of the jobs that they resumed."""
    jobs, secrets = (apps.get_model("jobs", name).objects for name in ("Job", "Secret"))
    values = {(each.owner_id, each.name): each.encrypted for each in secrets.all()}
    masks: dict[tuple[int, int], list[str]] = {}
    concerned = jobs.filter(spec__has_any_keys=["secrets", "resume"], outputs_removed="")
    for pk, owner, spec in concerned.order_by("pk").values_list("pk", "owner", "spec").iterator():
        own = [values.get((owner, name)) for name in spec.get("secrets", [])]
        if found := list(filter(None, own + masks.get((owner, spec.get("resume")), []))):
            masks[owner, pk] = list(dict.fromkeys(found))
    for (_, pk), found in masks.items():
        jobs.filter(pk=pk).update(masks=found)


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0003_template_written"),
    ]

    operations = [
        migrations.AddField(
            model_name="job",
            name="masks",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AlterField(
            model_name="attempt",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "The command failed"),
                    ("out_of_memory", "Out of memory"),
                    ("disk_full", "Filled the disk"),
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
            model_name="event",
            name="reason",
            field=models.CharField(
                blank=True,
                choices=[
                    ("exit_code", "The command failed"),
                    ("out_of_memory", "Out of memory"),
                    ("disk_full", "Filled the disk"),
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
                    ("disk_full", "Filled the disk"),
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
        migrations.RunPython(remember_secrets, migrations.RunPython.noop),
    ]
