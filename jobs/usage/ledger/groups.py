"""Maps a cluster's groups, such as Slurm's accounts, to teams."""

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q

from devices.models import Cluster
from jobs.clusters.backends import own_name_of, traits_of
from jobs.models import ClusterGroup, LedgerState, Team
from jobs.people import audit
from jobs.usage.ledger.aliases import gpu_hours_of
from jobs.usage.ledger.directory import IMPORTED, in_ledger
from jobs.usage.ledger.rollups import restamp


@transaction.atomic
def map_group(cluster: Cluster, name: str, team: Team, *, by: str) -> float:
    """Its past work goes to the team too. Return how many GPU-hours that moved."""
    if not traits_of(cluster).group:
        raise ValidationError(f"Work on {cluster} does not come in groups.")
    group = ClusterGroup(name=name.strip().lower())
    group.clean_fields(exclude=["cluster", "team"])
    LedgerState.lock()  # Whoever adds lines looks their teams up under it.
    before = cluster.groups.filter(name=group.name).first()
    if before and before.team == team:
        return 0
    cluster.groups.update_or_create(name=group.name, defaults={"team": team})
    lines = _lines_of(cluster) & Q(group_name=group.name) & ~Q(team=team)
    hours = gpu_hours_of(lines)
    restamp(lines, team_id=team.pk, team_name=team.name)
    cluster.outside_applications.filter(group_name=group.name).update(team=team)
    text = f"{before.team if before else 'not mapped'} → {team}"
    _record(cluster, group.name, f"{text}, with {hours:,.2f} past GPU-hours" if hours else text, by)
    return hours


@transaction.atomic
def unmap_group(group: ClusterGroup, *, by: str) -> None:
    """Past hours stay where they are."""
    group.delete()
    _record(group.cluster, group.name, f"{group.team} → not mapped", by)


def unmapped_groups(cluster: Cluster) -> list[str]:
    """Those that have used GPUs."""
    names = {name for (name,) in in_ledger(_lines_of(cluster), "group_name")}
    return sorted(names - {"", *cluster.groups.values_list("name", flat=True)})


def _lines_of(cluster: Cluster) -> Q:
    """With imported ones that name no cluster, or name this one as it calls itself."""
    return Q(cluster_name=cluster.name) | IMPORTED & Q(cluster_name__in=["", own_name_of(cluster)])


def _record(cluster: Cluster, name: str, text: str, by: str) -> None:
    subject = f"{traits_of(cluster).group} {name} on {cluster}"
    audit.record(audit.Kind.ALIAS, subject, text, by=by)
