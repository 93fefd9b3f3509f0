"""Adds, invites and deactivates people, and makes their teams and tokens."""

import hashlib
import secrets
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth import SESSION_KEY
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone
from knox.crypto import create_token_string, hash_token
from knox.models import AuthToken
from knox.settings import CONSTANTS

from jobs.models import Membership, Team
from jobs.people import audit
from jobs.people.access import persons
from jobs.usage.ledger.aliases import confirm_match
from portal.accounts import tokens
from portal.home import Home
from portal.models import Invitation

LINK_LIFETIME = timedelta(days=7)


def site_url() -> str:
    """For links that are printed in a terminal, where there is no request to go by."""
    return settings.PUBLIC_URL or Home(settings.HOME).recall("url") or "http://127.0.0.1:8000"


def people_named(name: str) -> list[User]:
    """People with this name in any letter case, or only the exact match if there is one.

    Not by `iexact`, which in SQLite knows the case of only ASCII letters.
    """
    name = User.normalize_username(name.strip())
    folded, everyone = name.casefold(), persons().values_list("username", flat=True)
    alike = [each for each in everyone if each.casefold() == folded]
    return list(User.objects.filter(username__in=[name] if name in alike else alike))


def person_named(name: str) -> User | None:
    if len(found := people_named(name)) > 1:
        names = " and ".join(sorted(map(str, found)))
        raise ValidationError(f"There are the accounts {names}. Write the name exactly.")
    return found[0] if found else None


def check_name_is_free(name: str) -> None:
    if people_named(name):
        raise ValidationError("Someone has this name. If that is you, sign in instead.")


def invite(token: str = "", **fields: Any) -> str:
    """Make an invitation, and return its link's path. Only a hash of the link is stored."""
    token = token or secrets.token_urlsafe(32)
    expires_at = timezone.now() + LINK_LIFETIME
    Invitation.objects.create(token_sha256=_hash(token), expires_at=expires_at, **fields)
    return reverse("invitation", args=[token])


@transaction.atomic
def invite_to_set_password(user: User, token: str = "", *, by: User | None = None) -> str:
    user.invitations.all().delete()
    maker = str(by or audit.COMMAND_LINE)
    audit.record(audit.Kind.PASSWORD_LINK, user, "Password link made", by=maker)
    return invite(token, user=user, created_by=by)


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
    if invitation.user:
        user.save(update_fields=["password"])
        audit.record(audit.Kind.PASSWORD_LINK, user, "Password link used", by=user.username)
        return True
    with audit.roles_of(user, by=str(invitation.created_by or audit.COMMAND_LINE)):
        if not user.pk:
            check_name_is_free(user.username)  # Again: hashing the password took a while.
            user.save()
        if invitation.is_admin:
            make_admin(user)
        if invitation.team:
            join_team(user, invitation.team, is_lead=invitation.is_lead)
    return True


def make_admin(user: User, is_admin: bool = True) -> None:
    """Save only the admin flag, as the rest of `user` may be out of date."""
    user.is_superuser = is_admin
    user.save(update_fields=["is_superuser"])


def join_team(user: User, team: Team, *, is_lead: bool) -> None:
    """Add someone to a team. An existing lead stays a lead."""
    Membership.objects.update_or_create(
        user=user, team=team, defaults={"is_lead": True} if is_lead else {}
    )


def team_named(name: str) -> Team:
    """Find the team, or make it."""
    if not (team := Team.objects.named(name)):
        team = Team(name=name.strip())
        team.full_clean()
        team.save()
    return team


def add_user(name: str, *, team: str | None, is_lead: bool, is_admin: bool) -> User:
    """Add a person, or add roles to one who exists."""
    user = person_named(name) or User(username=name)
    with audit.roles_of(user, by=audit.COMMAND_LINE):
        if is_new := not user.pk:
            user.set_unusable_password()
            user.full_clean()
            user.save()
        reactivate(user, by=audit.COMMAND_LINE)
        if is_admin:
            make_admin(user)
        if team:
            join_team(user, team_named(team), is_lead=is_lead)
        if is_new:  # Last, so that their history counts towards their team.
            confirm_match(user, by=audit.COMMAND_LINE)
    return user


def new_token(user: User, token: str = "") -> str:
    token = token or create_token_string()
    key = token[: CONSTANTS.TOKEN_KEY_LENGTH]
    AuthToken(user=user, digest=hash_token(token), token_key=key).save(force_insert=True)
    return token


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


@transaction.atomic
def deactivate(user: User, *, by: str) -> None:
    """End their access. Call in `audit.roles_of`, then `cancel_waiting_jobs` after commit."""
    User.objects.filter(pk=user.pk).update(is_active=False)
    user.is_active = False
    _end_access(user, by)


@transaction.atomic
def reactivate(user: User, *, by: str) -> None:
    """Let them sign in again. Call in `audit.roles_of`."""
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
