"""Charges work that was not started here from the growth of its GPU-seconds, as YARN tells it."""

from collections import defaultdict
from datetime import datetime, timedelta
from functools import cache, cached_property, partial
from typing import Any

from django.db import transaction

from devices import bulk
from devices.models import Cluster, Device
from devices.models.hardware import CHARGED_MODEL
from jobs.engines.inventory import OutsideWork
from jobs.models import Allocation, Attempt, OutsideApplication, Source
from jobs.spec import GPU
from jobs.usage.ledger import charging, rollups
from jobs.usage.ledger.aliases import charged_to

# One line of the ledger grows for this long before the next begins.
LINE_LENGTH = timedelta(hours=1)
BATCH = 500


def record_applications(cluster: Cluster, applications: list[OutsideWork], now: datetime) -> None:
    """`applications` has all that are unfinished; one that is missing has been forgotten.

    Only one caller at a time may record a cluster's.
    """
    listed = {application.id: application for application in applications}
    with_gpus = [app for app in listed.values() if app.gpus or app.gpu_seconds]
    stamps = _Stamps(cluster)
    for start in range(0, len(with_gpus), BATCH):
        _charge(cluster, _not_ours(cluster, with_gpus[start : start + BATCH]), stamps, now)

    running = cluster.outside_applications.filter(ended_at=None).order_by()
    forgotten = [pk for pk, key in running.values_list("pk", "application") if key not in listed]
    for start in range(0, len(forgotten), BATCH):
        writes = _Writes(cluster)
        for row in running.filter(pk__in=forgotten[start : start + BATCH]):
            writes.rows.append((row.pk, {"ended_at": _seen_until(row, cluster), "gpus": 0}))
            writes.outcomes[charging.UNKNOWN_OUTCOME].append(row.application)
        writes.commit()
    cluster.applications_read_at = now
    Cluster.objects.filter(pk=cluster.pk).update(applications_read_at=now)


def _not_ours(cluster: Cluster, applications: list[OutsideWork]) -> list[OutsideWork]:
    attempts = Attempt.objects.filter(job__cluster=cluster)
    # An attempt's id reaches the database a moment after the cluster has it.
    unnamed = attempts.filter(job__ended_at=None, ended_at=None, application="").values("job")
    starting = {row["job"] for row in unnamed}
    ids = [application.id for application in applications]
    ours = set(attempts.filter(application__in=ids).values_list("application", flat=True))
    return [app for app in applications if app.id not in ours and app.job_id not in starting]


class _Stamps:
    """What new lines are stamped with. Nothing is looked up twice, or before it is needed."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.charged_to = cache(partial(charged_to, cluster=cluster))

    @cached_property
    def models(self) -> dict[str, set[str]]:
        """Those of the GPUs that each application holds, and under "" those of all."""
        gpus = Device.objects.filter(node__cluster=self.cluster, resource=GPU).order_by()
        models: dict[str, set[str]] = defaultdict(set)
        for application, model in gpus.values_list("application", CHARGED_MODEL).distinct():
            models[application].add(model)
            models[""].add(model)
        return models

    def new_line(self, row: OutsideApplication, started_at: datetime) -> Allocation:
        models = self.models.get(row.application) or self.models[""]
        return Allocation(
            source=Source.APPLICATION,
            key=row.application,
            application=row.application,
            job_name=row.name,
            queue=row.queue,
            cluster_name=self.cluster.name,
            resource=GPU,
            model=min(models) if len(models) == 1 else "",
            started_at=started_at,
            estimated=True,
            simulated=self.cluster.has_simulated_devices,
            **self.charged_to(row.user_name),
        )


class _Writes:
    """Worked out beforehand, so that the transaction is short."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.new_rows: list[OutsideApplication] = []
        self.rows: list[bulk.Update] = []
        self.new_lines: list[Allocation] = []
        self.lines: list[bulk.Update] = []
        self.outcomes: dict[str, list[str]] = defaultdict(list)  # The applications that had each.

    def commit(self) -> None:
        if not (self.new_rows or self.rows):  # A line never changes without its row.
            return
        with transaction.atomic():
            if self.lines:
                rollups.take_back(Allocation.objects.filter(pk__in=[pk for pk, _ in self.lines]))
            bulk.update(Allocation, self.lines)
            bulk.create(Allocation, self.new_lines)
            for outcome, keys in self.outcomes.items():
                lines = Allocation.objects.filter(key__in=keys, cluster_name=self.cluster.name)
                charging.amend(lines, outcome=outcome)
            bulk.update(OutsideApplication, self.rows)
            bulk.create(OutsideApplication, self.new_rows)


def _charge(
    cluster: Cluster, applications: list[OutsideWork], stamps: _Stamps, now: datetime
) -> None:
    rows, writes = _rows(cluster, applications, now), _Writes(cluster)
    latest = _latest_lines(cluster, [row for row in rows.values() if row.pk and not row.ended_at])
    for application in applications:
        row = rows[application.id]
        if row.ended_at and application.outcome:
            continue
        since = _seen_until(row, cluster)
        until = max(application.ended_at or now, since + timedelta(milliseconds=1))
        seconds = application.gpu_seconds - row.charged_gpu_seconds
        values: dict[str, Any] = {
            "name": application.name.replace("\0", "")[:200],
            "user_name": application.user[:150],
            "queue": application.queue[:200],
            "gpus": application.gpus,
            "ended_at": until if application.outcome else None,
            "charged_gpu_seconds": max(application.gpu_seconds, row.charged_gpu_seconds),
        }
        if not (changed := bulk.differing(row, values)) and row.pk:
            continue
        changed["charged_until"] = until
        vars(row).update(changed)
        if row.pk:
            writes.rows.append((row.pk, changed))
        else:
            whose = stamps.charged_to(row.user_name)
            row.user_id, row.team_id = whose["user_id"], whose["team_id"]
            writes.new_rows.append(row)
        if application.outcome:
            writes.outcomes[application.outcome].append(application.id)
        if seconds <= 0:
            continue
        if (line := latest.get(application.id)) and line.started_at > until - LINE_LENGTH:
            count = (seconds + _gpu_seconds(line)) / (until - line.started_at).total_seconds()
            writes.lines.append((line.pk, {"ended_at": until, "count": count}))
        else:
            line = stamps.new_line(row, since)
            line.ended_at, line.count = until, seconds / (until - since).total_seconds()
            writes.new_lines.append(line)
    writes.commit()


def _rows(
    cluster: Cluster, applications: list[OutsideWork], now: datetime
) -> dict[str, OutsideApplication]:
    """By id. Those of applications that are new here are unsaved."""
    known = cluster.outside_applications.filter(application__in=[a.id for a in applications])
    rows = {row.application: row for row in known.order_by()}
    new = {}
    for app in applications:
        if app.id not in rows:
            start = app.started_at or now
            new[app.id] = OutsideApplication(
                cluster=cluster, application=app.id, gpus=0, started_at=start, charged_until=start
            )
    # The ledger outlives a cluster that is removed and connected again.
    for line in Allocation.objects.filter(key__in=new):
        assert line.ended_at
        row = new[line.key]
        row.charged_gpu_seconds += round(_gpu_seconds(line))
        row.charged_until = max(row.charged_until, line.ended_at)
    return rows | new


def _latest_lines(cluster: Cluster, rows: list[OutsideApplication]) -> dict[str, Allocation]:
    """By application, where it has one that may still grow."""
    if not rows:
        return {}
    lines = Allocation.objects.filter(
        key__in=[row.application for row in rows],
        cluster_name=cluster.name,
        started_at__gt=min(_seen_until(row, cluster) for row in rows) - LINE_LENGTH,
    ).only("key", "count", "started_at", "ended_at")
    return {line.key: line for line in lines.order_by("started_at")}


def _seen_until(row: OutsideApplication, cluster: Cluster) -> datetime:
    """A row is written only when it changes, but a running one was seen at every reading."""
    if row.pk and not row.ended_at and cluster.applications_read_at:
        return max(row.charged_until, cluster.applications_read_at)
    return row.charged_until


def _gpu_seconds(line: Allocation) -> float:
    assert line.ended_at
    return line.count * (line.ended_at - line.started_at).total_seconds()
