"""Shutting someone out, and letting them in again. Call either within `audit.roles_of`."""

from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from portal.accounts import tokens
from portal.models import Invitation


@transaction.atomic
def deactivate(user: User, *, by: str) -> None:
    """Once this is committed, go on to `cancel_waiting_jobs`."""
    User.objects.filter(pk=user.pk).update(is_active=False)
    user.is_active = False
    _end_access(user, by)


@transaction.atomic
def reactivate(user: User, *, by: str) -> None:
    if User.objects.filter(pk=user.pk, is_active=False).update(is_active=True):
        # Whatever they hold is from before, such as a sign-in that raced the deactivation.
        _end_access(user, by)
    user.is_active = True


def _end_access(user: User, by: str) -> None:
    tokens.revoke_all(user, by=by)
    Invitation.objects.filter(Q(user=user) | Q(created_by=user)).delete()
    user.identities.update(is_shut_out=False)
    # Django keeps no index from people to their sessions.
    sessions = Session.objects.filter(expire_date__gt=timezone.now()).iterator()
    keys = [each.pk for each in sessions if each.get_decoded().get(SESSION_KEY) == str(user.pk)]
    Session.objects.filter(pk__in=keys).delete()
