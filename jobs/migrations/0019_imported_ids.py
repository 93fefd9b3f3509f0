from django.apps.registry import Apps
from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.models import Value
from django.db.models.functions import Concat, Left, Lower


def note_ids(apps: Apps, schema_editor: BaseDatabaseSchemaEditor) -> None:
    """So that an imported job counts once when its cluster's own history is read too."""
    imported = apps.get_model("jobs", "Allocation").objects.filter(source="imported")
    imported.filter(job_name__regex=r"^[0-9]{1,10}([_+][0-9]{1,10})?$").update(
        run_id=Left(Concat("job_name", Value("/"), Lower("user_name")), 100)
    )


class Migration(migrations.Migration):
    dependencies = [("jobs", "0018_work_lists")]

    operations = [migrations.RunPython(note_ids, migrations.RunPython.noop)]
