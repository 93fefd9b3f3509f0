import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("devices", "0003_neutral_clusters"),
        ("jobs", "0016_neutral_clusters"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="ClusterGroup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="HistoryCursor",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("begun_at", models.DateTimeField()),
                ("read_from", models.DateTimeField()),
                ("read_until", models.DateTimeField()),
                ("settled_until", models.DateTimeField()),
                ("window", models.DurationField()),
                ("widest", models.DurationField()),
                ("asked_at", models.DateTimeField(null=True)),
                ("problem", models.TextField(blank=True)),
                ("was_partial", models.BooleanField(default=False)),
            ],
        ),
        migrations.AddField(
            model_name="allocation",
            name="asked_model",
            field=models.CharField(max_length=200, null=True),
        ),
        # On SQLite, Django would copy the whole ledger to add a column that has a default.
        migrations.RunSQL(
            "ALTER TABLE jobs_allocation ADD COLUMN group_name varchar(200) DEFAULT '' NOT NULL",
            "ALTER TABLE jobs_allocation DROP COLUMN group_name",
            state_operations=[
                migrations.AddField(
                    model_name="allocation",
                    name="group_name",
                    field=models.CharField(blank=True, db_default="", default="", max_length=200),
                )
            ],
        ),
        migrations.AddField(
            model_name="allocation",
            name="run_id",
            field=models.CharField(max_length=100, null=True),
        ),
        migrations.AddField(
            model_name="allocation",
            name="run_label",
            field=models.CharField(max_length=100, null=True),
        ),
        migrations.AddField(
            model_name="allocation",
            name="wait_began",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="allocation",
            name="wait_ended",
            field=models.BigIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="outsideapplication",
            name="group_name",
            field=models.CharField(blank=True, default="", max_length=200),
        ),
        migrations.AddField(
            model_name="outsideapplication",
            name="team",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="jobs.team",
            ),
        ),
        migrations.AddField(
            model_name="outsideapplication",
            name="user",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="stamp",
            name="group_name",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("run_id__isnull", False)),
                fields=["run_id"],
                name="lines_by_run_id",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("run_label__isnull", False)),
                fields=["run_label"],
                name="lines_by_run_label",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("wait_ended__isnull", False)),
                fields=["wait_ended"],
                name="lines_by_wait_ended",
            ),
        ),
        migrations.AddField(
            model_name="clustergroup",
            name="cluster",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="groups",
                to="devices.cluster",
            ),
        ),
        migrations.AddField(
            model_name="clustergroup",
            name="team",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to="jobs.team"
            ),
        ),
        migrations.AddField(
            model_name="historycursor",
            name="cluster",
            field=models.OneToOneField(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="history_cursor",
                to="devices.cluster",
            ),
        ),
        migrations.AddConstraint(
            model_name="clustergroup",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_group"),
        ),
    ]
