import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Cluster",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.SlugField(unique=True)),
                (
                    "engine",
                    models.CharField(
                        choices=[
                            ("local", "This machine"),
                            ("yarn", "Hadoop YARN"),
                            ("simulated", "Simulated"),
                        ],
                        max_length=20,
                    ),
                ),
                ("is_default", models.BooleanField(default=False)),
                ("polled_at", models.DateTimeField(null=True)),
                ("problem", models.TextField(blank=True)),
                (
                    "has_simulated_devices",
                    models.BooleanField(default=False, verbose_name="its devices are stand-ins"),
                ),
                (
                    "yarn_urls",
                    models.CharField(
                        blank=True,
                        help_text="Its web address, such as http://rm.example:8088. Put commas between several.",
                        max_length=1000,
                        verbose_name="ResourceManager",
                    ),
                ),
                (
                    "webhdfs_urls",
                    models.CharField(
                        blank=True,
                        help_text="The NameNode's web address. Without it, the cluster is only watched.",
                        max_length=1000,
                        verbose_name="WebHDFS",
                    ),
                ),
                (
                    "hadoop_user",
                    models.CharField(
                        default="gpuyard",
                        help_text="For reading the cluster's state, and for checks. Jobs run as their owners.",
                        max_length=100,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z_][A-Za-z0-9._-]*\\Z",
                                "A Hadoop user's name is letters, digits and . _ -, and starts with a letter.",
                            )
                        ],
                        verbose_name="gpuyard's own Hadoop user",
                    ),
                ),
                ("default_queue", models.CharField(default="default", max_length=200)),
                (
                    "default_cpus",
                    models.PositiveIntegerField(
                        default=1,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="default CPUs",
                    ),
                ),
                (
                    "default_memory_mib",
                    models.PositiveIntegerField(
                        default=2048,
                        validators=[django.core.validators.MinValueValidator(1)],
                        verbose_name="default memory in MiB",
                    ),
                ),
                (
                    "patience_seconds",
                    models.PositiveIntegerField(
                        default=60,
                        help_text="How long a job holds only part of its containers before it gives them back.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(540),
                        ],
                        verbose_name="patience in seconds",
                    ),
                ),
                (
                    "python",
                    models.CharField(
                        default="python3",
                        max_length=200,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^[A-Za-z0-9_./+-]+\\Z",
                                "Give a program's name or path, with no spaces or quotes.",
                            )
                        ],
                        verbose_name="Python on the nodes",
                    ),
                ),
                (
                    "classpath",
                    models.TextField(
                        blank=True,
                        help_text="What `hadoop classpath` prints, if the jars are not in HADOOP_*_HOME.",
                    ),
                ),
                (
                    "default_fs",
                    models.CharField(
                        blank=True,
                        help_text="The value of fs.defaultFS, if the NameNode does not show its settings.",
                        max_length=200,
                        validators=[
                            django.core.validators.RegexValidator(
                                "^\\w+://[\\w.:-]+/?\\Z", "Give it as hdfs://namenode.example:8020."
                            )
                        ],
                        verbose_name="HDFS address",
                    ),
                ),
                (
                    "allows_secrets",
                    models.BooleanField(
                        default=False,
                        help_text="Anyone who can reach the cluster can then act as any user, and read them.",
                        verbose_name="allow secrets without authentication",
                    ),
                ),
                ("facts", models.JSONField(editable=False, null=True)),
                ("applications_read_at", models.DateTimeField(editable=False, null=True)),
            ],
            options={
                "ordering": ["name"],
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("is_default", True)),
                        fields=("is_default",),
                        name="one_default",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Node",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("drained_at", models.DateTimeField(null=True)),
                ("drained_by", models.CharField(blank=True, max_length=150)),
                ("drain_reason", models.CharField(blank=True, max_length=200)),
                ("name", models.CharField(max_length=255)),
                ("cpus", models.PositiveIntegerField(default=0)),
                ("memory_mib", models.PositiveIntegerField(default=0)),
                ("state", models.CharField(default="running", max_length=30)),
                ("problem", models.TextField(blank=True)),
                ("topologies", models.JSONField(default=dict)),
                ("address", models.CharField(blank=True, max_length=300)),
                ("labels", models.JSONField(default=list)),
                ("total", models.JSONField(default=dict)),
                ("used", models.JSONField(default=dict)),
                ("runs_docker", models.BooleanField(null=True)),
                ("devices_asked_at", models.DateTimeField(null=True)),
                ("devices_problem", models.TextField(blank=True)),
                (
                    "cluster",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="nodes",
                        to="devices.cluster",
                    ),
                ),
            ],
            options={
                "ordering": ["cluster", "name"],
            },
        ),
        migrations.CreateModel(
            name="Device",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("drained_at", models.DateTimeField(null=True)),
                ("drained_by", models.CharField(blank=True, max_length=150)),
                ("drain_reason", models.CharField(blank=True, max_length=200)),
                ("uuid", models.CharField(max_length=255, unique=True)),
                ("plugin", models.CharField(max_length=100)),
                ("resource", models.CharField(max_length=100)),
                ("model", models.CharField(max_length=200)),
                ("index", models.PositiveIntegerField(null=True)),
                ("minor", models.PositiveIntegerField(null=True)),
                ("memory_mib", models.PositiveIntegerField(null=True)),
                ("simulated", models.BooleanField(default=False)),
                ("unusable", models.TextField(blank=True)),
                ("sliced", models.BooleanField(default=False)),
                ("share", models.FloatField(default=1)),
                ("details", models.JSONField(default=dict)),
                ("missing_since", models.DateTimeField(null=True)),
                ("retired", models.BooleanField(default=False)),
                ("application", models.CharField(blank=True, max_length=100)),
                ("read_at", models.DateTimeField(null=True)),
                ("utilization", models.FloatField(null=True)),
                ("memory_used_mib", models.PositiveIntegerField(null=True)),
                ("temperature_c", models.FloatField(null=True)),
                ("power_w", models.FloatField(null=True)),
                ("processes", models.JSONField(null=True)),
                ("faults", models.JSONField(default=list)),
                ("unfit", models.TextField(blank=True)),
                ("outside_since", models.DateTimeField(null=True)),
                ("outside_users", models.JSONField(default=list)),
                ("quiet_since", models.DateTimeField(null=True)),
                (
                    "parent",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="slices",
                        to="devices.device",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="devices",
                        to="devices.node",
                    ),
                ),
            ],
            options={
                "ordering": ["node_id", "resource", "index", "uuid"],
            },
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("missing", "Went missing"),
                            ("returned", "Came back"),
                            ("unhealthy", "Became unhealthy"),
                            ("warning", "Warning"),
                            ("cleared", "Fault cleared"),
                            ("outside", "Used from outside"),
                            ("vacated", "Outside use ended"),
                            ("drained", "Drained"),
                            ("restored", "Restored"),
                            ("retired", "Retired"),
                            ("state", "Changed state"),
                        ],
                        max_length=20,
                    ),
                ),
                ("text", models.TextField(blank=True)),
                ("by", models.CharField(blank=True, max_length=150)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "device",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="devices.device",
                    ),
                ),
                (
                    "node",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="devices.node",
                    ),
                ),
            ],
            options={
                "ordering": ["-id"],
            },
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "device_id",
                        "seconds",
                        "start",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("seconds", models.PositiveIntegerField()),
                ("start", models.BigIntegerField()),
                ("utilization_sum", models.FloatField()),
                ("utilization_count", models.PositiveIntegerField()),
                ("memory_used_mib_sum", models.FloatField()),
                ("memory_used_mib_count", models.PositiveIntegerField()),
                ("temperature_c_sum", models.FloatField()),
                ("temperature_c_count", models.PositiveIntegerField()),
                ("power_w_sum", models.FloatField()),
                ("power_w_count", models.PositiveIntegerField()),
                (
                    "device",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="samples",
                        to="devices.device",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="node",
            constraint=models.UniqueConstraint(fields=("cluster", "name"), name="one_node_a_name"),
        ),
    ]
