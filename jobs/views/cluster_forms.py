"""A cluster's settings as a form, made from what its backend declares."""

from collections import defaultdict
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.http import QueryDict
from django.utils.text import capfirst

from devices.models import Cluster
from jobs.clusters.accounts import check_account
from jobs.clusters.backends import backend_for, traits_of
from jobs.engines.sources.config import PROMETHEUS, SECTION
from jobs.models import Team
from jobs.templatetags.display import ticks

FIELDS: dict[object, type[forms.Field]] = {
    str: forms.CharField,
    int: forms.IntegerField,
    bool: forms.BooleanField,
}
FORGET = "forget_"


class ClusterForm(forms.Form):
    """It only collects values: the backend's `Config` checks them."""

    name = forms.SlugField(
        max_length=50, error_messages={"invalid": "Use letters, digits, - and _, such as my-lab."}
    )

    def __init__(self, data: QueryDict | None, cluster: Cluster) -> None:
        config = backend_for(cluster).config
        initial = {**config.model_dump(), "name": cluster.name, "is_default": cluster.is_default}
        super().__init__(data, initial=initial)
        self.section_of = {"name": ""}
        for name, field, option in config.options():
            if option.secret_for:
                self._add_secret(name, field.title or name, option.section)
            elif not field.exclude:
                self.section_of[name] = option.section
                self.fields[name] = FIELDS[field.annotation](
                    label=capfirst(field.title),
                    help_text=ticks(field.description or ""),
                    required=field.annotation is int,
                    widget=forms.Textarea({"rows": 2}) if option.is_list else None,
                )
        if traits_of(cluster).has_scheduler:
            own = [
                title for title in self.section_of.values() if title not in (SECTION, PROMETHEUS)
            ]
            self.section_of["is_default"] = own[-1]
            self.fields["is_default"] = forms.BooleanField(
                label="Jobs that name no cluster go here", required=False
            )
        else:  # Its sources are all that there is to it.
            self.section_of |= {n: "" for n, title in self.section_of.items() if title == SECTION}
        self.in_use = {
            option.section
            for name, _, option in config.options()
            if (option.is_file or option.section == SECTION) and getattr(config, name)
        }
        # Devices without a UUID, and past usage, are known by the cluster's name.
        self.fields["name"].disabled = bool(cluster.pk)
        # A change is one from what the page showed, which may no longer be what is stored.
        for name, shown in self.fields.items():
            shown.show_hidden_initial = self.add_initial_prefix(name) in self.data

    def _add_secret(self, name: str, title: str, section: str) -> None:
        """The page is told only whether there is one. Left empty, it stays as it is."""
        self.section_of[name] = section
        self.fields[name] = forms.CharField(
            label=capfirst(title),
            required=False,
            widget=forms.PasswordInput({"autocomplete": "new-password"}),
        )
        if self.initial.pop(name):
            self.fields[name].help_text = "One is stored. It is forgotten if the address changes."
            self.section_of[FORGET + name] = section
            self.fields[FORGET + name] = forms.BooleanField(
                label=f"Forget the {title}", required=False
            )

    def sections(self) -> list[tuple[str, list[forms.BoundField], bool]]:
        """Each with whether it starts open. The first has no heading."""
        fields = defaultdict(list)
        for field in self:
            fields[self.section_of[field.name]].append(field)
        return [
            (title, own, bool(self.errors) or title in self.in_use) for title, own in fields.items()
        ]

    def as_shown(self) -> list[str]:
        return [field.as_hidden(only_initial=True) for field in self]

    def changes(self) -> dict[str, Any]:
        changes = {name: self.cleaned_data[name] for name in self.changed_data}
        for name in [name for name in changes if name.startswith(FORGET)]:
            if changes.pop(name):
                changes.setdefault(name.removeprefix(FORGET), "")
        return changes


class AccountForm(forms.Form):
    person = forms.ModelChoiceField(User.objects.filter(is_active=True).order_by("username"))
    account = forms.CharField(max_length=100)

    def __init__(self, data: QueryDict | None, cluster: Cluster) -> None:
        super().__init__(data)
        self.fields["account"].label = capfirst(traits_of(cluster).account)
        self.fields["account"].validators.append(lambda name: check_account(cluster, name))


class GroupForm(forms.Form):
    group = forms.CharField(max_length=200, widget=forms.TextInput({"list": "unmapped"}))
    team = forms.ModelChoiceField(Team.objects)

    def __init__(self, data: QueryDict | None, cluster: Cluster) -> None:
        super().__init__(data)
        self.fields["group"].label = capfirst(traits_of(cluster).group)
