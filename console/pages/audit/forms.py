"""The filters, which live in the URL."""

from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from typing import Any

from django import forms
from django.core.validators import MaxValueValidator

from console.pages import spelling
from loops.audit import samples
from loops.audit.history import FLAGS
from loops.core import money
from loops.core.state_names import name_of_state
from loops.core.vocabulary import State

_KINDS = {
    "operation": "Operations",
    "decision": "Decisions",
    "task": "Tasks",
    "task.reveal": "Reveals",
    "task.erase": "Erasures",
    "recording": "Recordings",
    "session": "Sign-ins",
    "access": "Refusals",
    "account": "Accounts",
    "password": "Passwords",
    "passkey": "Passkeys",
    "token": "Tokens",
    "audit": "Audit exports, samples and statements",
    "writes": "Pauses",
    "database": "Restores",
    "delivery": "Delivery retries",
    "settings": "Settings",
    "rules": "Rules",
}


def midnight(day: date | None, days_on: int = 0) -> datetime | None:
    return datetime.combine(day + timedelta(days_on), time(), UTC) if day else None


def _day(label: str) -> forms.DateField:
    widget = forms.DateInput({"type": "date"})
    latest = MaxValueValidator(date(9998, 12, 31))
    return forms.DateField(label=label, required=False, widget=widget, validators=[latest])


class _Name(forms.CharField):
    def __init__(self, suggestions: str, spelled: Callable[[str], str] = str, label: str | None = None) -> None:
        widget = forms.TextInput({"list": suggestions, "placeholder": "Any"})
        super().__init__(label=label, required=False, max_length=150, widget=widget)
        self.spelled = spelled

    def clean(self, value: Any) -> str:
        return self.spelled(super().clean(value))


def _choice(choices: dict[str, str], label: str | None = None) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices={"": "Any", **choices})


def _amount(label: str) -> forms.DecimalField:
    widget = forms.NumberInput({"step": "any", "placeholder": "Any"})
    return forms.DecimalField(label=label, required=False, max_digits=money.MOST_DIGITS, widget=widget)


class _Flags(forms.MultipleChoiceField):
    """An operation must have all that are chosen. An empty `flag=` in a link stands for none."""

    widget = forms.CheckboxSelectMultiple

    def to_python(self, value: Any) -> list[str]:
        return list(dict.fromkeys(filter(None, super().to_python(value) or ())))


class Filters(forms.Form):
    folded: tuple[str, ...] = ()  # The fields that stand under "More filters".


class Period(Filters):
    """Whole days in UTC, so that a link means the same to everyone."""

    since = _day("From (UTC)")
    until = _day("To (UTC)")

    def clean(self) -> dict[str, Any]:
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if since and until and since > until:
            self.add_error("until", "The period ends before it starts.")
        return self.cleaned_data | {"since": midnight(since), "until": midnight(until, 1)}


class OperationFilters(Period):
    q = forms.CharField(
        label="Order, reference or id",
        required=False,
        max_length=200,
        widget=forms.SearchInput({"placeholder": "Any", "data-key": "/"}),
    )
    agent = _Name("agents", spelling.of_agent)
    tool = _Name("tools", spelling.of_tool)
    requester = _Name("accounts", spelling.of_account)
    approver = _Name("accounts", spelling.of_account)
    group = _Name("groups", spelling.of_group)
    allowance = _Name("allowances", spelling.of_allowance)
    state = _choice({state.value: name_of_state(state) for state in State}, "Outcome")
    min_amount = _amount("Amount from")
    max_amount = _amount("Amount to")
    currency = _Name("currencies", str.upper)
    flag = _Flags(label="Flags", required=False, choices=FLAGS)
    sample = forms.IntegerField(
        label="Sample of",
        required=False,
        min_value=1,
        max_value=samples.LARGEST,
        widget=forms.NumberInput({"placeholder": "All"}),
    )
    seed = forms.CharField(
        required=False, strip=False, max_length=200, widget=forms.TextInput({"placeholder": "Made up for you"})
    )
    field_order = ["q"]
    folded: tuple[str, ...] = ("agent", "tool", "requester", "approver", "group", "allowance", "state")
    folded += ("min_amount", "max_amount", "currency", "sample", "seed", "flag")


class EntryFilters(Period):
    kind = _choice(_KINDS)
    actor = _Name("accounts", spelling.of_account)
    account = _Name("accounts", spelling.of_account, "Account changed")
    task = forms.CharField(
        label="Task or operation", required=False, max_length=32, widget=forms.TextInput({"placeholder": "Any id"})
    )
    before = forms.IntegerField(required=False, min_value=0, max_value=2**62, widget=forms.HiddenInput)


class Day(Filters):
    on = _day("On (UTC)")


def first_error(form: forms.Form) -> str:
    return next(f"{field.label}: {field.errors[0]}" for field in form if field.errors)
