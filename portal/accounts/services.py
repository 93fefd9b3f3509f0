"""Making people, teams, invitations and tokens."""

import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.urls import reverse
from django.utils import timezone
from knox.models import AuthToken

from jobs import audit
from jobs.models import Membership, Team
from portal.home import Home
from portal.models import Invitation

LINK_LIFETIME = timedelta(days=7)


def site_url() -> str:
    """For links that are printed in a terminal, where there is no request to go by."""
    return settings.PUBLIC_URL or Home(settings.HOME).recall("url") or "http://127.0.0.1:8000"


def invite(**fields: Any) -> str:
    """Return the link's path. Only its hash is stored, so it cannot be shown again."""
    token = secrets.token_urlsafe(32)
    expires_at = timezone.now() + LINK_LIFETIME
    Invitation.objects.create(token_sha256=_hash(token), expires_at=expires_at, **fields)
    return reverse("invitation", args=[token])


def invite_to_set_password(user: User, *, by: User | None = None) -> str:
    user.invitations.all().delete()
    return invite(user=user, created_by=by)


def invite_first_admin() -> str | None:
    Invitation.objects.filter(is_admin=True, created_by=None).delete()
    return None if has_admin() else invite(is_admin=True)


def has_admin() -> bool:
    return User.objects.filter(is_superuser=True, is_active=True).exists()


def find_invitation(token: str) -> Invitation | None:
    invitation = Invitation.objects.filter(
        token_sha256=_hash(token), expires_at__gt=timezone.now()
    ).first()
    if not invitation or (invitation.is_first_admin and has_admin()):
        return None
    if invitation.user and not invitation.user.is_active:
        return None
    # A link is worth no more than its sender is now.
    if (sender := invitation.created_by) and not (
        sender.is_active and _may_send(sender, invitation)
    ):
        return None
    return invitation


def _may_send(sender: User, invitation: Invitation) -> bool:
    if sender.is_superuser or invitation.is_admin or not invitation.team_id:
        return sender.is_superuser
    return Team.objects.managed_by(sender).filter(pk=invitation.team_id).exists()


@transaction.atomic
def accept_invitation(invitation: Invitation, user: User) -> bool:
    """Save `user` with what the invitation grants. False if someone else used it first."""
    if not Invitation.objects.filter(pk=invitation.pk).delete()[0]:
        return False
    with audit.roles_of(user, by=str(invitation.created_by or audit.COMMAND_LINE)):
        user.is_superuser |= invitation.is_admin
        user.save()
        if invitation.team:
            join_team(user, invitation.team, is_lead=invitation.is_lead)
    return True


def join_team(user: User, team: Team, *, is_lead: bool) -> None:
    """Joining again never takes the lead away."""
    Membership.objects.update_or_create(
        user=user, team=team, defaults={"is_lead": True} if is_lead else {}
    )


def team_named(name: str) -> Team:
    """Find the team, or make it."""
    if not (team := Team.objects.filter(name__iexact=name.strip()).first()):
        team = Team(name=name.strip())
        team.full_clean()
        team.save()
    return team


def add_user(name: str, *, team: str | None, is_lead: bool, is_admin: bool) -> User:
    """For a name that exists, add to what it has."""
    if not (user := User.objects.filter(username__iexact=name).first()):
        user = User(username=name)
        user.set_unusable_password()
    with audit.roles_of(user, by=audit.COMMAND_LINE):
        user.is_superuser |= is_admin
        user.is_active = True
        user.full_clean()
        user.save()
        if team:
            join_team(user, team_named(team), is_lead=is_lead)
    return user


def new_token(user: User) -> str:
    token: str = AuthToken.objects.create(user)[1]
    return token


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
