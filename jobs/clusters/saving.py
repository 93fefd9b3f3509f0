"""Connecting a cluster, and changing its settings. All of it goes into the audit log."""

from collections.abc import Iterator, Mapping
from copy import copy
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import transaction
from django.template.defaultfilters import pluralize

from devices.inventory import LOCAL_CLUSTER
from devices.models import Cluster
from jobs.clusters.backends import backend_for, traits_of
from jobs.engines.base import Handle
from jobs.engines.config import BadSetting
from jobs.engines.registry import UnknownKind, kind_named
from jobs.models import Attempt, HistoryCursor
from jobs.people import audit, secrets

# What an admin sets on a cluster of any kind, besides its name.
COLUMNS = {"is_default": "is default", "has_simulated_devices": "its devices are stand-ins"}
MOST_ASKED = 10
WAY_OUT = "Let them end or cancel them first. If the cluster is gone, mark them lost."


def save_cluster(stored: Cluster, changes: Mapping[str, Any], *, by: str) -> Cluster:
    """Write only what differs, since polls and other admins write the same row.

    `stored` may be unsaved. Raises ValidationError.
    """
    cluster, settings = copy(stored), dict(changes)
    for field in settings.keys() & {"name", *COLUMNS}:
        setattr(cluster, field, settings.pop(field))
    _check_row(cluster)
    try:
        _configure(cluster, stored, settings)
    except BadSetting as refusal:
        raise as_validation_error(refusal) from None
    before, after = (backend_for(each).config.model_dump() for each in (stored, cluster))
    changed = {name: value for name, value in after.items() if value != before[name]}
    columns = [field for field in COLUMNS if getattr(cluster, field) != getattr(stored, field)]
    with transaction.atomic():
        if cluster.is_default and not stored.is_default:
            for other in Cluster.objects.filter(is_default=True).exclude(pk=cluster.pk):
                Cluster.objects.filter(pk=other.pk).update(is_default=False)
                record(other, "is default: yes → no", by=by)
        cluster.save(update_fields=columns if stored.pk else None)
        if stored.pk and changed:
            store_settings(cluster, changed)
            old, new = (backend_for(each).past for each in (stored, cluster))
            if old and old.origin != (new and new.origin):
                HistoryCursor.objects.filter(cluster=cluster).delete()
        if text := "; ".join(_describe(stored, cluster)):
            record(cluster, text if stored.pk else f"Connected. {text}", by=by)
    return cluster


@transaction.atomic
def store_settings(cluster: Cluster, values: Mapping[str, Any]) -> None:
    """Leaves the others as they are stored now."""
    row = Cluster.objects.filter(pk=cluster.pk)
    cluster.config = {**row.select_for_update().values_list("config", flat=True).get(), **values}
    row.update(config=cluster.config)


def record(cluster: Cluster, text: str, *, by: str) -> None:
    audit.record(audit.Kind.CLUSTER, f"Cluster {cluster}", text, by=by)


def as_validation_error(refusal: BadSetting) -> ValidationError:
    return ValidationError({key or NON_FIELD_ERRORS: why for key, why in refusal.problems.items()})


def _check_row(cluster: Cluster) -> None:
    if traits_of(cluster).built_in or cluster.name.lower() == LOCAL_CLUSTER:
        raise ValidationError({"name": f"{cluster} is a name that gpuyard uses. Choose another."})
    try:
        kind_named(cluster.engine)
    except UnknownKind as missing:
        raise ValidationError(str(missing)) from None
    cluster.clean_fields(exclude=["polled_at"])
    if Cluster.objects.exclude(pk=cluster.pk).filter(name__iexact=cluster.name).exists():
        raise ValidationError({"name": "A cluster has this name already."})
    if cluster.is_default and not traits_of(cluster).has_scheduler:
        raise ValidationError(f"{cluster} takes no jobs, so it cannot be the default.")
    if cluster.retired_at and cluster.is_default:
        raise ValidationError({"is_default": f"{cluster} is retired. Bring it back first."})


def _configure(cluster: Cluster, stored: Cluster, changes: Mapping[str, Any]) -> None:
    old = backend_for(stored)
    cluster.config = old.config.changed(changes).sealed(old.config, secrets.encrypt).model_dump()
    new = backend_for(cluster)
    for other in Cluster.objects.filter(engine=cluster.engine).exclude(pk=cluster.pk):
        if set(new.addresses) & set(backend_for(other).addresses):
            state = "retired. Bring it back instead" if other.retired_at else "connected"
            where = next(iter(new.Config.model_fields))
            raise BadSetting({where: f"This is the cluster {other}, which is {state}."})
    cluster.config = new.connect(old.config if stored.pk else None).model_dump()
    if not stored.pk:
        return
    current = Attempt.objects.filter(job__in=stored.jobs.unfinished(), ended_at=None)
    if old.takes_jobs and not new.takes_jobs and (count := current.count()):
        jobs = f"{count} job{pluralize(count, ' has,s have')} not ended"
        raise BadSetting({None: f"{jobs}, and with these settings none could run. {WAY_OUT}"})
    # First those that the cluster has, since it can be asked about them.
    prepared = current.exclude(prepared_at=None).order_by("-application", "-pk")
    handles: list[Handle] = [each.handle for each in prepared.select_related("job")[:MOST_ASKED]]
    try:
        backend_for(cluster).check_move(old.config, handles)
    except BadSetting as refusal:
        using = "Jobs are using the present address."
        problems = {key: f"{using} {why} {WAY_OUT}" for key, why in refusal.problems.items()}
        raise BadSetting(problems) from None


def _describe(stored: Cluster, cluster: Cluster) -> Iterator[str]:
    def in_words(value: object) -> str:
        return ("yes" if value else "no") if isinstance(value, bool) else str(value or "none")

    configs = [backend_for(each).config for each in (stored, cluster)]
    fields = [(name, field.title, configs) for name, field, _ in configs[0].options()]
    fields += [(name, title, [stored, cluster]) for name, title in COLUMNS.items()]
    hidden = {name for name, _, option in configs[0].options() if option.secret_for}
    for name, title, owners in fields:
        before, after = (getattr(owner, name) for owner in owners)
        if before != after and name in hidden:
            yield f"{title}: {'given' if after else 'removed'}"
        elif before != after:
            yield f"{title}: {in_words(before)} → {in_words(after)}"
