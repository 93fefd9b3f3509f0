import uuid

import django.core.validators
import django.db.models.deletion
import django.db.models.functions.text
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import jobs.models.hadoop


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("devices", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditEntry",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("by", models.CharField(max_length=150)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("limit", "Limit"),
                            ("role", "Role"),
                            ("drain", "Drain"),
                            ("import", "Import"),
                        ],
                        max_length=20,
                    ),
                ),
                ("subject", models.TextField()),
                ("text", models.TextField()),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Availability",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("cluster_name", models.CharField(max_length=50)),
                ("place", models.CharField(max_length=30)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("count", models.PositiveIntegerField(default=1)),
                ("simulated", models.BooleanField(default=False)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("free", "Usable"),
                            ("unavailable", "Unavailable"),
                            ("unobserved", "Unobserved"),
                        ],
                        max_length=20,
                    ),
                ),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Books",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("edition", models.PositiveIntegerField(default=1)),
                (
                    "time_zone",
                    models.CharField(
                        default=django.utils.timezone.get_default_timezone_name, max_length=100
                    ),
                ),
                ("observed_until", models.DateTimeField(null=True)),
                ("currency", models.CharField(blank=True, max_length=10)),
            ],
        ),
        migrations.CreateModel(
            name="CapacityDay",
            fields=[
                ("day", models.DateField(primary_key=True, serialize=False)),
                ("clusters", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.UUIDField(default=uuid.uuid4)),
                ("name", models.CharField(max_length=200)),
                ("spec", models.JSONField()),
                ("environment_path", models.CharField(blank=True, max_length=1000)),
                ("hadoop_user", models.CharField(blank=True, max_length=100)),
                ("held", models.BooleanField(default=False)),
                ("gpus", models.PositiveIntegerField(default=0)),
                ("shape", models.TextField(blank=True)),
                ("opportunistic", models.BooleanField(default=False)),
                ("time_limit_seconds", models.PositiveIntegerField(null=True)),
                ("grace_seconds", models.PositiveIntegerField(default=0)),
                ("priority", models.PositiveIntegerField(default=0)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("localizing", "Localizing"),
                            ("scheduled", "Scheduled"),
                            ("running", "Running"),
                            ("stopping", "Stopping"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        default="queued",
                        max_length=20,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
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
                            ("idle", "Left its GPUs idle"),
                        ],
                        max_length=30,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("details", models.TextField(blank=True)),
                ("exit_code", models.IntegerField(null=True)),
                ("failed_task", models.PositiveIntegerField(null=True)),
                ("waiting", models.TextField(blank=True)),
                ("estimated_start", models.DateTimeField(null=True)),
                ("queue_position", models.PositiveIntegerField(null=True)),
                ("reservation", models.PositiveIntegerField(null=True)),
                ("claimed", models.TextField(blank=True)),
                ("idle_warned_at", models.DateTimeField(null=True)),
                ("stale_since", models.DateTimeField(null=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                ("after", models.ManyToManyField(related_name="followers", to="jobs.job")),
                (
                    "cancelled_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to="devices.cluster",
                    ),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="jobs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DiagnosisRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(unique=True)),
                (
                    "phrases",
                    models.TextField(
                        help_text="One on each line, as the log has it, in any case. * stands for any text.",
                        max_length=2000,
                    ),
                ),
                (
                    "cause",
                    models.CharField(
                        help_text="{} becomes what the last * stood for.", max_length=300
                    ),
                ),
                ("advice", models.CharField(max_length=1000, verbose_name="next step")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Environment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100, unique=True)),
                ("path", models.CharField(max_length=1000, verbose_name="folder")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Fetch",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("digest", models.CharField(max_length=64)),
            ],
        ),
        migrations.CreateModel(
            name="IdlePolicy",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("warn_after", models.DurationField()),
                ("stop_after", models.DurationField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="Price",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("model", models.CharField(max_length=200, unique=True)),
                (
                    "per_hour",
                    models.DecimalField(
                        decimal_places=4,
                        max_digits=12,
                        validators=[django.core.validators.MinValueValidator(0)],
                    ),
                ),
            ],
            options={
                "ordering": ["model"],
            },
        ),
        migrations.CreateModel(
            name="Variable",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200, unique=True)),
                ("value", models.CharField(blank=True, max_length=4000)),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Diagnosis",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="diagnosis",
                        serialize=False,
                        to="jobs.job",
                    ),
                ),
                ("rule", models.CharField(blank=True, max_length=50)),
                ("cause", models.TextField()),
                ("advice", models.TextField()),
                ("task", models.PositiveIntegerField()),
                ("attempt", models.PositiveIntegerField()),
                ("lines", models.JSONField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Attempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("prepared_at", models.DateTimeField(null=True)),
                ("launched_at", models.DateTimeField(null=True)),
                ("accepted_at", models.DateTimeField(null=True)),
                ("application", models.CharField(blank=True, db_index=True, max_length=100)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "reason",
                    models.CharField(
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
                            ("idle", "Left its GPUs idle"),
                        ],
                        max_length=30,
                    ),
                ),
                ("tidied", models.BooleanField(default=False)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempts",
                        to="jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["number"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("queued", "Queued"),
                            ("localizing", "Localizing"),
                            ("scheduled", "Scheduled"),
                            ("running", "Running"),
                            ("stopping", "Stopping"),
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                        ],
                        max_length=20,
                    ),
                ),
                (
                    "reason",
                    models.CharField(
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
                            ("idle", "Left its GPUs idle"),
                        ],
                        max_length=30,
                    ),
                ),
                ("message", models.TextField(blank=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="HadoopUser",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=100,
                        validators=[jobs.models.hadoop.check_hadoop_user],
                        verbose_name="Hadoop user",
                    ),
                ),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="hadoop_users",
                        to="devices.cluster",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="person",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="JobFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("index", models.PositiveIntegerField()),
                ("source", models.TextField()),
                ("target", models.TextField()),
                ("writable", models.BooleanField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("fetching", "Fetching"),
                            ("unpacking", "Unpacking"),
                            ("staging", "Copying to HDFS"),
                            ("ready", "Ready"),
                            ("failed", "Failed"),
                        ],
                        default="waiting",
                        max_length=20,
                    ),
                ),
                ("name", models.CharField(blank=True, max_length=255)),
                ("is_folder", models.BooleanField(default=False)),
                ("size", models.PositiveBigIntegerField(null=True)),
                ("fetched", models.PositiveBigIntegerField(default=0)),
                ("cached", models.BooleanField(default=False)),
                ("in_place", models.BooleanField(default=False)),
                ("digest", models.CharField(blank=True, db_index=True, max_length=64)),
                ("commit", models.CharField(blank=True, max_length=64)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="files",
                        to="jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["index"],
            },
        ),
        migrations.CreateModel(
            name="Metric",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=400)),
                ("last", models.FloatField(null=True)),
                ("min", models.FloatField(null=True)),
                ("max", models.FloatField(null=True)),
                ("step", models.BigIntegerField(null=True)),
                ("diverged", models.BooleanField(default=False)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="metrics",
                        to="jobs.job",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="MetricFile",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.TextField()),
                ("version", models.CharField(blank=True, max_length=60)),
                ("offset", models.BigIntegerField(default=0)),
                ("fingerprint", models.BigIntegerField(default=0)),
                ("problem", models.TextField(blank=True)),
                (
                    "job",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="metric_files",
                        to="jobs.job",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Curve",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("points", models.BinaryField()),
                (
                    "file",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="curves",
                        to="jobs.metricfile",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="OutsideApplication",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("application", models.CharField(max_length=100)),
                ("name", models.CharField(max_length=200)),
                ("user_name", models.CharField(max_length=150)),
                ("queue", models.CharField(max_length=200)),
                ("gpus", models.PositiveIntegerField()),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("charged_gpu_seconds", models.PositiveBigIntegerField(default=0)),
                ("charged_until", models.DateTimeField()),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="outside_applications",
                        to="devices.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["-gpus", "application"],
            },
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("encrypted", models.TextField()),
                ("set_at", models.DateTimeField(auto_now=True)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="secrets",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Stamp",
            fields=[
                ("user_name", models.CharField(max_length=150)),
                ("team_name", models.CharField(blank=True, max_length=100)),
                ("cluster_name", models.CharField(max_length=50)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("queue", models.CharField(blank=True, max_length=200)),
                ("outcome", models.CharField(default="running", max_length=20)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("job", "Started here"),
                            ("application", "Other YARN application"),
                            ("outside", "Used from outside"),
                            ("imported", "Imported"),
                        ],
                        default="job",
                        max_length=20,
                    ),
                ),
                ("estimated", models.BooleanField(default=False)),
                ("simulated", models.BooleanField(default=False)),
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                (
                    "user",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tier",
                        "start",
                        "stamp_id",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                (
                    "tier",
                    models.SmallIntegerField(
                        choices=[(0, "Day"), (1, "Month"), (2, "Team Day"), (3, "Team Month")]
                    ),
                ),
                ("start", models.DateField()),
                ("held", models.FloatField()),
                ("busy", models.FloatField()),
                ("idle", models.FloatField()),
                ("lost", models.FloatField()),
                (
                    "stamp",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="jobs.stamp",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Sweep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=200)),
                ("spec", models.JSONField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="sweeps",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="sweep",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="jobs",
                to="jobs.sweep",
            ),
        ),
        migrations.CreateModel(
            name="Tag",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(db_index=True, max_length=50)),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tags",
                        to="jobs.job",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("index", models.PositiveIntegerField()),
                ("role", models.CharField(max_length=40)),
                ("rank", models.PositiveIntegerField()),
                ("cpus", models.FloatField(default=0)),
                ("memory_mib", models.PositiveIntegerField(default=0)),
                ("node", models.CharField(blank=True, max_length=255)),
                ("devices", models.JSONField(default=list)),
                ("isolation", models.CharField(blank=True, max_length=30)),
                ("isolation_layers", models.JSONField(default=list)),
                ("exit_code", models.IntegerField(null=True)),
                ("started_at", models.DateTimeField(null=True)),
                ("ended_at", models.DateTimeField(null=True)),
                (
                    "attempt",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tasks",
                        to="jobs.attempt",
                    ),
                ),
            ],
            options={
                "ordering": ["index"],
            },
        ),
        migrations.CreateModel(
            name="Team",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.UniqueConstraint(
                        django.db.models.functions.text.Lower("name"),
                        name="one_team_a_name",
                        violation_error_message="A team has this name already.",
                    )
                ],
            },
        ),
        migrations.AddField(
            model_name="sweep",
            name="team",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="sweeps",
                to="jobs.team",
            ),
        ),
        migrations.AddField(
            model_name="stamp",
            name="team",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="jobs.team",
            ),
        ),
        migrations.CreateModel(
            name="ServerFolder",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("path", models.CharField(max_length=1000, unique=True, verbose_name="folder")),
                (
                    "readers",
                    models.ManyToManyField(
                        blank=True,
                        help_text="With none chosen, everyone may read it.",
                        related_name="+",
                        to="jobs.team",
                    ),
                ),
                ("writers", models.ManyToManyField(blank=True, related_name="+", to="jobs.team")),
            ],
            options={
                "ordering": ["path"],
            },
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_lead", models.BooleanField(default=False)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to="jobs.team",
                    ),
                ),
            ],
            options={
                "ordering": ["id"],
            },
        ),
        migrations.CreateModel(
            name="Limit",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "gpus",
                    models.PositiveIntegerField(blank=True, null=True, verbose_name="GPUs at once"),
                ),
                (
                    "monthly_gpu_hours",
                    models.FloatField(blank=True, null=True, verbose_name="GPU-hours a month"),
                ),
                (
                    "enforced",
                    models.BooleanField(
                        default=False, verbose_name="hold guaranteed jobs once the budget is spent"
                    ),
                ),
                ("spent_until", models.DateTimeField(null=True)),
                (
                    "user",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="limit",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="limit",
                        to="jobs.team",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="team",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="jobs",
                to="jobs.team",
            ),
        ),
        migrations.CreateModel(
            name="Allocation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("user_name", models.CharField(max_length=150)),
                ("team_name", models.CharField(blank=True, max_length=100)),
                ("cluster_name", models.CharField(max_length=50)),
                ("model", models.CharField(blank=True, max_length=200)),
                ("queue", models.CharField(blank=True, max_length=200)),
                ("outcome", models.CharField(default="running", max_length=20)),
                (
                    "source",
                    models.CharField(
                        choices=[
                            ("job", "Started here"),
                            ("application", "Other YARN application"),
                            ("outside", "Used from outside"),
                            ("imported", "Imported"),
                        ],
                        default="job",
                        max_length=20,
                    ),
                ),
                ("estimated", models.BooleanField(default=False)),
                ("simulated", models.BooleanField(default=False)),
                ("key", models.CharField(max_length=100)),
                ("job_name", models.CharField(blank=True, max_length=200)),
                ("resource", models.CharField(max_length=100)),
                ("count", models.FloatField(default=1)),
                ("grant", models.CharField(blank=True, max_length=100)),
                ("application", models.CharField(blank=True, max_length=100)),
                ("started_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(db_index=True, null=True)),
                ("activity", models.JSONField(db_default=[], default=list)),
                ("edition", models.PositiveIntegerField(db_index=True, default=0)),
                ("held_seconds", models.FloatField(default=0)),
                ("busy_seconds", models.FloatField(default=0)),
                ("idle_seconds", models.FloatField(default=0)),
                (
                    "device",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="allocations",
                        to="devices.device",
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="allocations",
                        to="jobs.job",
                    ),
                ),
                (
                    "task",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="allocations",
                        to="jobs.task",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="jobs.team",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Alias",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "name",
                    models.CharField(
                        max_length=150, unique=True, verbose_name="Unix or Hadoop user"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="person",
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        blank=True,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="jobs.team",
                    ),
                ),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("size", models.PositiveBigIntegerField()),
                ("sha256", models.CharField(db_index=True, max_length=64)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="uploads",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Template",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=100)),
                ("spec", models.JSONField()),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="templates",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "team",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="templates",
                        to="jobs.team",
                    ),
                ),
                ("uploads", models.ManyToManyField(related_name="templates", to="jobs.upload")),
            ],
            options={
                "ordering": ["name"],
            },
        ),
        migrations.CreateModel(
            name="PartialUpload",
            fields=[
                ("id", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("size", models.PositiveBigIntegerField()),
                ("key", models.CharField(blank=True, max_length=200)),
                ("sha256", models.CharField(blank=True, max_length=64)),
                ("expires_at", models.DateTimeField()),
                (
                    "owner",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "upload",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="jobs.upload",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="job",
            name="uploads",
            field=models.ManyToManyField(related_name="jobs", to="jobs.upload"),
        ),
        migrations.CreateModel(
            name="HistoryImport",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255)),
                (
                    "date_order",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("", "As the file shows"),
                            ("dmy", "Day first"),
                            ("mdy", "Month first"),
                        ],
                        max_length=3,
                    ),
                ),
                ("by", models.CharField(max_length=150)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "step",
                    models.CharField(
                        choices=[
                            ("checking", "Being checked"),
                            ("refused", "Refused"),
                            ("checked", "Checked, not imported"),
                            ("loading", "Being imported"),
                            ("done", "Imported"),
                        ],
                        default="checking",
                        max_length=10,
                    ),
                ),
                ("preview", models.JSONField(default=dict)),
                ("loaded", models.PositiveIntegerField(default=0)),
                (
                    "upload",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to="jobs.upload",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("tidied", False)), fields=["ended_at"], name="untidy"
            ),
        ),
        migrations.AddIndex(
            model_name="attempt",
            index=models.Index(
                condition=models.Q(("ended_at", None)), fields=["launched_at"], name="current"
            ),
        ),
        migrations.AddConstraint(
            model_name="attempt",
            constraint=models.UniqueConstraint(fields=("job", "number"), name="one_attempt"),
        ),
        migrations.AddConstraint(
            model_name="hadoopuser",
            constraint=models.UniqueConstraint(fields=("cluster", "user"), name="one_hadoop_user"),
        ),
        migrations.AddConstraint(
            model_name="jobfile",
            constraint=models.UniqueConstraint(fields=("job", "index"), name="one_entry"),
        ),
        migrations.AddConstraint(
            model_name="metric",
            constraint=models.UniqueConstraint(fields=("job", "name"), name="one_metric"),
        ),
        migrations.AddConstraint(
            model_name="curve",
            constraint=models.UniqueConstraint(fields=("file", "name"), name="one_curve"),
        ),
        migrations.AddConstraint(
            model_name="outsideapplication",
            constraint=models.UniqueConstraint(
                fields=("cluster", "application"), name="one_application"
            ),
        ),
        migrations.AddConstraint(
            model_name="secret",
            constraint=models.UniqueConstraint(fields=("owner", "name"), name="one_secret"),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(fields=["stamp", "tier", "start"], name="rollups_of_a_stamp"),
        ),
        migrations.AddConstraint(
            model_name="tag",
            constraint=models.UniqueConstraint(fields=("job", "name"), name="one_tag"),
        ),
        migrations.AddConstraint(
            model_name="task",
            constraint=models.UniqueConstraint(fields=("attempt", "index"), name="one_task"),
        ),
        migrations.AddConstraint(
            model_name="membership",
            constraint=models.UniqueConstraint(fields=("user", "team"), name="one_membership"),
        ),
        migrations.AddConstraint(
            model_name="limit",
            constraint=models.CheckConstraint(
                condition=models.Q(("team", None), ("user", None), _connector="XOR"),
                name="a_team_or_a_user",
            ),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(fields=["key"], name="lines_of_a_job"),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("edition__gt", 0)),
                fields=["team_name", "ended_at"],
                name="lines_of_a_team",
            ),
        ),
        migrations.AddConstraint(
            model_name="allocation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("ended_at", None), ("grant", "")),
                fields=("device",),
                name="one_open_allocation_a_device",
            ),
        ),
        migrations.AddConstraint(
            model_name="allocation",
            constraint=models.UniqueConstraint(
                condition=models.Q(("source", "imported")), fields=("key",), name="imported_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="allocation",
            constraint=models.CheckConstraint(
                condition=models.Q(("ended_at__gte", models.F("started_at"))),
                name="no_negative_span",
            ),
        ),
        migrations.AddConstraint(
            model_name="template",
            constraint=models.UniqueConstraint(fields=("owner", "name"), name="one_template"),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("ended_at", None)),
                fields=["cluster", "state", "id"],
                name="unfinished_jobs",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(
                condition=models.Q(("idle_warned_at__isnull", False)),
                fields=["owner", "ended_at"],
                name="warned_jobs",
            ),
        ),
    ]
