from typing import Any

from django import forms
from django.contrib.auth.forms import UserCreationForm
from django.contrib.auth.models import User

from jobs.models import Membership, Team

MEMBER, LEAD, ADMIN = "member", "lead", "admin"


class SignUpForm(UserCreationForm):  # type: ignore[type-arg]
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["username"].help_text = "Letters, digits and @ . + - _"
        self.fields["password1"].help_text = "At least 8 characters, and not a common password."
        self.fields["password2"].help_text = ""


class TeamForm(forms.ModelForm):  # type: ignore[type-arg]
    class Meta:
        model = Team
        fields = ["name"]
        labels = {"name": "Team name"}


class InviteForm(forms.Form):
    team = forms.ModelChoiceField(Team.objects.none(), empty_label=None)
    role = forms.ChoiceField(choices=[(MEMBER, "Member"), (LEAD, "Team lead")])

    def __init__(self, sender: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        team: Any = self.fields["team"]
        role: Any = self.fields["role"]
        team.queryset = Team.objects.managed_by(sender)
        if sender.is_superuser:
            team.required, team.empty_label = False, "No team"
            team.initial = team.queryset.first()
            role.choices = [*role.choices, (ADMIN, "Admin")]

    def clean(self) -> dict[str, Any]:
        if self.cleaned_data.get("role") == LEAD and not self.cleaned_data.get("team"):
            self.add_error("team", "Choose the team that they lead.")
        return self.cleaned_data


class PersonForm(forms.Form):
    """What an admin may change about someone."""

    is_superuser = forms.BooleanField(label="Admin", required=False)
    is_active = forms.BooleanField(label="May sign in and use tokens", required=False)

    def __init__(self, person: User, editor: User, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.person = person
        for name in ("is_superuser", "is_active"):
            self.fields[name].initial = getattr(person, name)
            # So that the last admin cannot lock everyone out.
            self.fields[name].disabled = person == editor
        self.teams = list(Team.objects.all())
        roles = {m.team_id: LEAD if m.is_lead else MEMBER for m in person.memberships.all()}
        for team in self.teams:
            self.fields[f"team_{team.pk}"] = forms.ChoiceField(
                label=f"Team {team.name}",
                choices=[("", "Not in this team"), (MEMBER, "Member"), (LEAD, "Lead")],
                initial=roles.get(team.pk, ""),
                required=False,
            )

    def save(self) -> None:
        self.person.is_superuser = self.cleaned_data["is_superuser"]
        self.person.is_active = self.cleaned_data["is_active"]
        self.person.save()
        for team in self.teams:
            if role := self.cleaned_data[f"team_{team.pk}"]:
                Membership.objects.update_or_create(
                    user=self.person, team=team, defaults={"is_lead": role == LEAD}
                )
            else:
                self.person.memberships.filter(team=team).delete()
