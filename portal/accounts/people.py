"""Pages on which leads and admins look after other people."""

from django.contrib import messages
from django.contrib.auth.models import User
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from jobs import audit
from jobs.access import signed_in, signed_in_admin
from jobs.models import Team
from portal.accounts import services
from portal.accounts.forms import ADMIN, LEAD, InviteForm, PersonForm, TeamForm
from portal.models import Invitation


@never_cache
def people(request: HttpRequest) -> HttpResponse:
    user = signed_in(request)
    managed = Team.objects.managed_by(user)
    can_invite = user.is_superuser or managed.exists()
    if request.method == "POST" and not can_invite:
        raise PermissionDenied("Only a team lead or an admin can invite people.")

    team_form = TeamForm(request.POST if "new_team" in request.POST else None)
    if team_form.is_bound and signed_in_admin(request) and team_form.is_valid():
        messages.success(request, f"The team {team_form.save()} is ready. Invite people to it.")
        return redirect("people")

    link = None
    invite_form = InviteForm(user, request.POST if "invite" in request.POST else None)
    if invite_form.is_valid():
        team, role = invite_form.cleaned_data["team"], invite_form.cleaned_data["role"]
        path = services.invite(
            team=team, is_lead=role == LEAD, is_admin=role == ADMIN, created_by=user
        )
        link = request.build_absolute_uri(path)

    everyone = User.objects.prefetch_related("memberships__team").order_by("username")
    if not user.is_superuser:
        everyone = everyone.filter(memberships__team__in=Team.objects.of(user)).distinct()
    context = {
        "people": everyone,
        "teams": Team.objects.visible_to(user),
        "invitations": _open_invitations(user).select_related("team", "created_by"),
        "invite_form": invite_form if can_invite else None,
        "team_form": team_form,
        "link": link,
    }
    return render(request, "portal/people.html", context)


@require_POST
def withdraw_invitation(request: HttpRequest, invitation_id: int) -> HttpResponse:
    get_object_or_404(_open_invitations(signed_in(request)), pk=invitation_id).delete()
    messages.success(request, "The link no longer works.")
    return redirect("people")


@never_cache
def person(request: HttpRequest, user_id: int) -> HttpResponse:
    admin = signed_in_admin(request)
    subject = get_object_or_404(User, pk=user_id)
    form = PersonForm(subject, admin, request.POST if "save" in request.POST else None)
    if form.is_valid():
        with audit.roles_of(subject, by=admin.username):
            form.save()
        messages.success(request, f"Saved {subject}.")
        return redirect("people")
    link = None
    if "password_link" in request.POST and not subject.is_active:
        messages.warning(
            request, f"{subject} may not sign in. Allow that and save, then try again."
        )
    elif "password_link" in request.POST:
        link = request.build_absolute_uri(services.invite_to_set_password(subject, by=admin))
    return render(request, "portal/person.html", {"person": subject, "form": form, "link": link})


def _open_invitations(user: User) -> QuerySet[Invitation]:
    pending = Invitation.objects.filter(user=None, expires_at__gt=timezone.now())
    pending = pending.exclude(created_by=None)
    if user.is_superuser:
        return pending
    return pending.filter(team__in=Team.objects.managed_by(user), is_admin=False)
