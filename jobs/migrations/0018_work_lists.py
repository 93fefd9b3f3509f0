import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("devices", "0003_neutral_clusters"),
        ("jobs", "0017_runs_and_groups"),
    ]

    operations = [
        migrations.CreateModel(
            name="WorkList",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("running", models.BinaryField()),
                ("waiting", models.BinaryField()),
                (
                    "cluster",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="devices.cluster",
                    ),
                ),
            ],
        ),
    ]
