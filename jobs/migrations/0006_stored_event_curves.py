from array import array
from bisect import bisect_left
from typing import Any

from django.db import migrations


def drop_replaced_points(apps: Any, schema_editor: Any) -> None:
    """In a folder, each event file replaced the steps that it repeated. The summaries say so."""
    curves = apps.get_model("jobs", "Curve").objects.using(schema_editor.connection.alias)
    events = curves.filter(file__path__contains=".tfevents.")
    for job in list(events.values_list("file__job", flat=True).distinct()):
        runs: dict[tuple[str, str], list[tuple[str, int]]] = {}
        for pk, path, name in events.filter(file__job=job).values_list("pk", "file__path", "name"):
            runs.setdefault((path.rpartition("/")[0], name), []).append((path, pk))
        for files in (files for files in runs.values() if len(files) > 1):
            replaced_from = float("inf")
            for _, pk in sorted(files, reverse=True):
                curve = curves.filter(pk=pk)
                numbers = array("d", bytes(curve.get().points))
                if kept := numbers[: 2 * bisect_left(numbers[::2], replaced_from)]:
                    curve.update(points=kept.tobytes())
                    replaced_from = kept[0]
                else:
                    curve.delete()


def stop_asking_for_the_extra(apps: Any, schema_editor: Any) -> None:
    files = apps.get_model("jobs", "MetricFile").objects.using(schema_editor.connection.alias)
    unread = files.filter(problem__startswith="TensorBoard's files need an extra")
    unread.update(problem="It was not read: the portal lacked an extra when this job ran.")


class Migration(migrations.Migration):
    dependencies = [("jobs", "0005_curves_by_attempt")]

    operations = [
        migrations.RunPython(drop_replaced_points, migrations.RunPython.noop),
        migrations.RunPython(stop_asking_for_the_extra, migrations.RunPython.noop),
    ]
