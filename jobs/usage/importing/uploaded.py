"""Imports that were begun in the browser. A worker does the reading, since files can be large."""

from django.contrib.auth.models import User
from django.db.models import F

from devices.locks import lock
from jobs import audit
from jobs.lifecycle.nudges import SLOW, send
from jobs.models import AuditEntry, HistoryImport, Upload
from jobs.usage.importing.loading import Preview, check, load

Step = HistoryImport.Step


def begin(upload: Upload, date_order: str, *, by: User) -> HistoryImport:
    begun = HistoryImport.objects.create(
        upload=upload, name=upload.name, date_order=date_order, by=by.username
    )
    send("jobs.import", SLOW, begun.pk)
    return begun


def confirm(checked: HistoryImport, *, by: User) -> None:
    if HistoryImport.objects.filter(pk=checked.pk, step=Step.CHECKED).update(step=Step.LOADING):
        audit.record(AuditEntry.Kind.IMPORT, checked.name, "Imported.", by=by.username)
        send("jobs.import", SLOW, checked.pk)


def resume_all() -> None:
    for pk in HistoryImport.objects.filter(step__in=HistoryImport.BUSY).values_list(
        "pk", flat=True
    ):
        send("jobs.import", SLOW, pk)


def advance(import_id: int) -> None:
    with lock(f"import-{import_id}", wait=False) as held:
        row = HistoryImport.objects.filter(pk=import_id, step__in=HistoryImport.BUSY)
        if not (held and (busy := row.first())):
            return
        if not busy.upload:
            gone = Preview(problems=["The uploaded file has been deleted."], problem_count=1)
            row.update(step=Step.REFUSED, preview=gone.model_dump(mode="json"))
        elif busy.step == Step.CHECKING:
            preview = check(busy.upload.path, busy.order)
            step = Step.REFUSED if preview.problems else Step.CHECKED
            row.update(step=step, preview=preview.model_dump(mode="json"))
        else:
            row.update(loaded=0)
            load(busy.upload.path, busy.order, lambda n: row.update(loaded=F("loaded") + n))
            row.update(step=Step.DONE)
