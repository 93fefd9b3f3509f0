"""From people to their accounts on a cluster, and back."""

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


def person_behind(name: str, cluster: Cluster) -> User | None:
    """Whose account it is. None if it is nobody's, or several people share it."""
    if mapped := list(cluster.accounts.filter(name=name).select_related("user")[:2]):
        return mapped[0].user if len(mapped) == 1 else None
    others = cluster.accounts.values("user")
    return User.objects.filter(username=name).exclude(pk__in=others).first()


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
