import datetime

import django.db.models.deletion
import django.db.models.functions.text
from django.conf import settings
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("devices", "0001_initial"),
        ("jobs", "0009_one_spelling_and_owner"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.AlterModelOptions(
            name="price",
            options={"ordering": [django.db.models.functions.text.Lower("model"), "since"]},
        ),
        migrations.AddField(
            model_name="allocation",
            name="history_import",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="lines",
                to="jobs.historyimport",
            ),
        ),
        migrations.AddField(
            model_name="historyimport",
            name="corrections",
            field=models.CharField(
                blank=True, choices=[("replace", "Replace"), ("keep", "Keep")], max_length=10
            ),
        ),
        migrations.AddField(
            model_name="historyimport",
            name="marks_lines",
            field=models.BooleanField(default=False),  # For those that are there.
        ),
        migrations.AlterField(
            model_name="historyimport",
            name="marks_lines",
            field=models.BooleanField(default=True),
        ),
        migrations.AddField(
            model_name="price",
            name="since",
            field=models.DateField(default=datetime.date(1970, 1, 1)),
        ),
        migrations.AlterField(
            model_name="auditentry",
            name="kind",
            field=models.CharField(
                choices=[
                    ("limit", "Limit"),
                    ("role", "Role"),
                    ("drain", "Drain"),
                    ("cluster", "Cluster"),
                    ("hadoop_user", "Hadoop user"),
                    ("import", "Import"),
                    ("price", "Price"),
                    ("alias", "Name mapping"),
                    ("outputs", "Outputs"),
                ],
                max_length=20,
            ),
        ),
        migrations.AlterField(
            model_name="historyimport",
            name="step",
            field=models.CharField(
                choices=[
                    ("checking", "Being checked"),
                    ("refused", "Refused"),
                    ("checked", "Checked, not imported"),
                    ("loading", "Being imported"),
                    ("unfinished", "Not finished"),
                    ("done", "Imported"),
                    ("removing", "Being removed"),
                    ("removed", "Removed"),
                ],
                default="checking",
                max_length=10,
            ),
        ),
        migrations.AlterField(
            model_name="price",
            name="model",
            field=models.CharField(max_length=200),
        ),
        migrations.AddIndex(
            model_name="allocation",
            index=models.Index(
                condition=models.Q(("history_import__isnull", False)),
                fields=["history_import"],
                name="lines_of_an_import",
            ),
        ),
        migrations.AddConstraint(
            model_name="price",
            constraint=models.UniqueConstraint(
                django.db.models.functions.text.Lower("model"),
                models.F("since"),
                name="one_price_a_day",
            ),
        ),
    ]
