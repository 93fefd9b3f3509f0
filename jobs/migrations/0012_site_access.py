import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("jobs", "0011_audit_of_people"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AddField(
            model_name="environment",
            name="teams",
            field=models.ManyToManyField(blank=True, related_name="+", to="jobs.team"),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="kind",
            field=models.CharField(
                choices=[
                    ("limit", "Limit"),
                    ("role", "Role"),
                    ("team", "Team"),
                    ("token", "Token"),
                    ("password_link", "Password link"),
                    ("drain", "Drain"),
                    ("cluster", "Cluster"),
                    ("hadoop_user", "Hadoop user"),
                    ("folder", "Folder"),
                    ("environment", "Environment"),
                    ("variable", "Variable"),
                    ("import", "Import"),
                    ("price", "Price"),
                    ("alias", "Name mapping"),
                    ("outputs", "Outputs"),
                ],
                max_length=20,
            ),
        ),
        migrations.CreateModel(
            name="SourceLogin",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("stand_in", models.CharField(max_length=30)),
                ("server", models.TextField()),
                ("encrypted", models.TextField()),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="source_logins",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("owner", "stand_in"), name="one_login")
                ],
            },
        ),
    ]
