"""What sources tell of a cluster that has no scheduler."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("devices", "0004_slots"),
    ]

    operations = [
        migrations.AddField(
            model_name="device",
            name="holders",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="node",
            name="sightings",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="node",
            name="silent_since",
            field=models.DateTimeField(null=True),
        ),
    ]
