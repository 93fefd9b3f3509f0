"""From people to their accounts on a cluster, and back."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import AbstractContextManager

from django.contrib.auth.models import User
from django.core.exceptions import ValidationError

from devices.errors import Refused
from devices.models import Cluster
from jobs.clusters.backends import backend_for, traits_of
from jobs.errors import Invalid
from jobs.models import ClusterAccount
from jobs.people import audit


def account_of(person: User, cluster: Cluster) -> str:
    """Empty on a cluster that has no accounts."""
    backend = backend_for(cluster)
    if not (word := backend.traits.account):
        return ""
    if mapped := cluster.accounts.filter(user=person).first():
        return mapped.name
    try:
        if why := backend.why_mapped_only:
            raise Refused(why)
        backend.check_account(name := backend.account_named(person.username))
        if name == person.username and cluster.accounts.filter(name=name).exists():
            raise Refused(f"The {word} {person.username} is someone else's.")
    except Refused as why_not:
        advice = f"Ask an admin to give you a {word} on {cluster}."
        raise Invalid.of("cluster", f"{why_not} {advice}") from None
    return name


def people_behind(names: Collection[str], cluster: Cluster | None) -> dict[str, User]:
    """Whose accounts they are. One that is nobody's, or that several share, is left out."""
    named = User.objects.filter(username__in=names)
    if not cluster:
        return {person.username: person for person in named}
    mapped = defaultdict(list)
    for account in cluster.accounts.filter(name__in=names).select_related("user"):
        mapped[account.name].append(account.user)
    unmapped = named.exclude(pk__in=cluster.accounts.values("user"))
    found = {person.username: [person] for person in unmapped} | mapped
    return {name: people[0] for name, people in found.items() if len(people) == 1}


def check_account(cluster: Cluster, name: str) -> None:
    if not traits_of(cluster).account:
        raise ValidationError(f"Jobs on {cluster} do not run as anyone's account.")
    try:
        backend_for(cluster).try_account(name)
    except Refused as why_not:
        raise ValidationError(str(why_not)) from None
    ClusterAccount(name=name).clean_fields(exclude=["cluster", "user"])


def map_user(cluster: Cluster, person: User, name: str, *, by: str) -> None:
    check_account(cluster, name)
    with _audited(cluster, person, by):
        cluster.accounts.update_or_create(user=person, defaults={"name": name})


def unmap_user(cluster: Cluster, person: User, *, by: str) -> None:
    with _audited(cluster, person, by):
        cluster.accounts.filter(user=person).delete()


def _audited(cluster: Cluster, person: User, by: str) -> AbstractContextManager[None]:
    def describe() -> str:
        return str(cluster.accounts.filter(user=person).first() or "not set")

    return audit.watching(audit.Kind.ACCOUNT, f"{person} on {cluster}", describe, by)
