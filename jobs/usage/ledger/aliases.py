"""Whom to charge for work that was not started here."""

from collections.abc import Collection
from typing import Any

from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import F, Q
from django.utils import timezone

from devices.models import Cluster
from jobs.clusters.accounts import map_user, people_behind
from jobs.models import Alias, ClusterAccount, Membership, Source, Team
from jobs.models.prices import ALWAYS
from jobs.people import audit
from jobs.usage.ledger.days import DAY
from jobs.usage.ledger.directory import AS_WRITTEN, in_ledger, written
from jobs.usage.ledger.rollups import restamp
from jobs.usage.reports.report import tally
from jobs.usage.reports.scope import Scope

UNCLAIMED_HISTORY = AS_WRITTEN["user_name"]
# Work that has a team through its group may still be nobody's.
UNCLAIMED_WORK = Q(source__in=[Source.APPLICATION, Source.OUTSIDE], user=None) & (
    Q(team=None) | ~Q(group_name="")
)


def charged_to(name: str, cluster: Cluster | None = None, group: str = "") -> dict[str, Any]:
    """The fields of a line, for a Unix user or, given its cluster, an account and group there."""
    return all_charged_to([(name, group)], cluster)[name, group]


def all_charged_to(
    accounts: Collection[tuple[str, str]], cluster: Cluster | None
) -> dict[tuple[str, str], dict[str, Any]]:
    """For each name with its group, in a fixed number of queries."""
    names, has_groups = {name for name, _ in accounts}, any(group for _, group in accounts)
    mapped = cluster.groups.select_related("team") if cluster and has_groups else ()
    of_groups = {group.name: group.team for group in mapped}
    aliases = Alias.objects.filter(name__in=names).select_related("user", "team")
    of_aliases = {alias.name: alias.team for alias in aliases}
    people = people_behind(names - of_aliases.keys(), cluster)
    people |= {alias.name: alias.user for alias in aliases if alias.user}
    joined = Membership.objects.filter(user__in=people.values()).select_related("team")
    of_people = {each.user_id: each.team for each in joined.order_by("-id")}  # The first is kept.
    found = {}
    for name, group in accounts:
        person, team = people.get(name), of_groups.get(group.lower()) or of_aliases.get(name)
        own_team = of_people.get(person.pk) if person else None
        found[name, group] = _names(name, person, team or own_team)
    return found


def _names(name: str, person: User | None, team: Team | None) -> dict[str, Any]:
    return {
        "user_id": person.pk if person else None,
        "user_name": person.username if person else name,
        "team_id": team.pk if team else None,
        "team_name": team.name if team else "",
    }


def nobodys_names() -> list[str]:
    names = {name for (name,) in in_ledger(UNCLAIMED_HISTORY | UNCLAIMED_WORK, "user_name")}
    return sorted(names - {"", *Alias.objects.values_list("name", flat=True)})


def unconfirmed() -> list[User]:
    """The people who have the name of history that was imported or read before they came."""
    imported = {name.lower() for name in written("user_name")}
    imported -= {name.lower() for name in Alias.objects.values_list("name", flat=True)}
    accounts = {name for name, _ in _unclaimed_accounts()}
    return [
        person
        for person in (User.objects.order_by("username") if imported or accounts else ())
        if person.username in accounts or person.username.lower() in imported
    ]


def _unclaimed_accounts() -> set[tuple[str, str]]:
    """With their clusters: those whose work a person of the same name would be charged for."""
    if not (found := in_ledger(UNCLAIMED_WORK, "user_name", "cluster_name")):
        return found
    renamed = ClusterAccount.objects.exclude(name=F("user__username"))
    for *names, cluster in renamed.values_list("name", "user__username", "cluster__name"):
        found -= {(name, cluster) for name in names}
    aliases = set(Alias.objects.values_list("name", flat=True))
    return {(name, cluster) for name, cluster in found if name not in aliases}


def history_of(name: str) -> Q:
    """Imported under this name in any letter case, and no person's so far."""
    spellings = [each for each in written("user_name") if each.lower() == name.lower()]
    return UNCLAIMED_HISTORY & Q(user_name__in=[name, *spellings])


def gpu_hours_of(lines: Q) -> float:
    # An import may reach a day into the future.
    ever = Scope(ALWAYS, timezone.localdate() + 2 * DAY, whose=lines)
    return sum(hours.held for hours in tally(ever, "user").values())


@transaction.atomic
def confirm_match(person: User, *, by: str) -> float:
    """Give a person the history that is nobody's, and has their name. Return its GPU-hours."""
    name = person.username
    clusters = [cluster for account, cluster in _unclaimed_accounts() if account == name]
    work = UNCLAIMED_WORK & Q(user_name=name, cluster_name__in=clusters)
    return _hand_over(name, history_of(name) | work, person, None, by)


def map_account(cluster: Cluster, person: User, name: str, *, by: str) -> None:
    """Its past work there, if nobody's so far, becomes theirs too."""
    map_user(cluster, person, name, by=by)
    if charged_to(name, cluster)["user_id"] == person.pk:
        with transaction.atomic():
            work = UNCLAIMED_WORK & Q(user_name=name, cluster_name=cluster.name)
            _hand_over(name, work, person, None, by)


@transaction.atomic
def set_alias(
    name: str, person: User | None, team: Team | None, *, with_past: bool, by: str
) -> float:
    """Return how many past GPU-hours moved. No person's or team's total falls."""
    with audit.watching(audit.Kind.ALIAS, name, lambda: _mapping_of(name), by):
        Alias.objects.update_or_create(name=name, defaults={"user": person, "team": team})
    past = history_of(name) | UNCLAIMED_WORK & Q(user_name=name)
    return _hand_over(name, past, person, team, by) if with_past else 0


def remove_alias(alias: Alias, *, by: str) -> None:
    with audit.watching(audit.Kind.ALIAS, alias, lambda: _mapping_of(alias.name), by):
        alias.delete()


def _mapping_of(name: str) -> str:
    alias = Alias.objects.filter(name=name).first()
    return alias.target if alias else "not mapped"


def _hand_over(name: str, lines: Q, person: User | None, team: Team | None, by: str) -> float:
    """A row of history that names its team keeps it."""
    teamless = lines & Q(team_name="")
    hours = gpu_hours_of(lines if person else teamless)
    own_team = Team.objects.of(person).first() if person else None
    moved = restamp(teamless, **_names(name, person, team or own_team))
    if person:
        moved += restamp(lines, user_id=person.pk, user_name=person.username)
    if moved:
        text = f"{hours:,.2f} past GPU-hours went to {Alias(user=person, team=team).target}."
        audit.record(audit.Kind.ALIAS, name, text, by=by)
    return hours
