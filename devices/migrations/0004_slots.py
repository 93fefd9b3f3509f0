from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("devices", "0003_neutral_clusters"),
    ]

    operations = [
        migrations.AddField(
            model_name="device",
            name="possible_slots",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="device",
            name="sharers",
            field=models.JSONField(db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="device",
            name="slot",
            field=models.PositiveIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="device",
            name="slot_type",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="device",
            name="sourced_at",
            field=models.DateTimeField(null=True),
        ),
    ]
