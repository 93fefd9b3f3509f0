from datetime import date, timedelta
from typing import Any

from django import forms
from django.contrib.auth.models import User
from django.core.validators import MaxValueValidator, MinValueValidator
from django.utils import timezone

from jobs.models import Allocation
from jobs.usage.report import GROUPS, MAX_DAYS, Report, usage_report

DEFAULT_DAYS = 30
FIRST_DAY, LAST_DAY = date(1970, 1, 1), date(2999, 12, 31)


class DayField(forms.DateField):
    """Only ISO dates: 01/02/2026 is a different day in different places."""

    input_formats = ["%Y-%m-%d"]
    default_error_messages = {"invalid": "Write a day that exists, as YYYY-MM-DD."}
    default_validators = [MinValueValidator(FIRST_DAY), MaxValueValidator(LAST_DAY)]


class UsageForm(forms.Form):
    """The query of the usage page and of the usage route."""

    group_by = forms.ChoiceField(
        choices=[(group, group.title()) for group in GROUPS],
        required=False,
        error_messages={"invalid_choice": f"Choose one of: {', '.join(GROUPS)}."},
    )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # `from` is a keyword, so it cannot be declared above.
        self.fields.update({"from": DayField(required=False), "to": DayField(required=False)})

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if self.errors:
            return data
        last = data["to"] or timezone.localdate()
        first = data["from"] or last - timedelta(days=DEFAULT_DAYS - 1)
        if first > last:
            self.add_error("from", f"The first day is after the last, which is {last}.")
        elif (last - first).days >= MAX_DAYS:
            self.add_error("from", f"A report covers at most {MAX_DAYS:,} days.")
        return {"from": first, "to": last, "group_by": data["group_by"] or "user"}

    def report(self, user: User) -> Report:
        query = self.cleaned_data
        allocations = Allocation.objects.visible_to(user)
        return usage_report(allocations, query["from"], query["to"], query["group_by"])
