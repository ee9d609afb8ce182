"""The forms of the account pages. The rules themselves are in `loops.actions.accounts`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django import forms

from loops.actions import accounts, names_in_use
from loops.actions.errors import Refusal
from loops.core.vocabulary import Role

_ROLES = {
    Role.OPERATOR: "Starts, continues, cancels and reads tasks.",
    Role.APPROVER: "Reads tasks; approves, edits, rejects and settles operations.",
    Role.DEVELOPER: "Does what an operator does; sees reasoning; imports, replays and forks.",
    Role.AUDITOR: "Reads every team's tasks and the audit log; changes nothing.",
    Role.ADMIN: "Manages accounts, tokens and erasure; pauses writes. Includes no other role.",
}
_LIFETIMES = {"30": "In 30 days", "90": "In 90 days", "365": "In a year", "never": "Never"}


@contextmanager
def refusals_in(form: forms.Form) -> Iterator[None]:
    """Show a refusal beside the field that it names, and keep what was typed."""
    try:
        yield
    except Refusal as refusal:
        if not refusal.fields or not refusal.fields.keys() <= form.fields.keys():
            raise
        for name, problem in refusal.fields.items():
            form.add_error(name, problem)


def _password(label: str, autocomplete: str = "new-password", **options: Any) -> forms.CharField:
    widget = forms.PasswordInput({"autocomplete": autocomplete})
    return forms.CharField(label=label, strip=False, max_length=1000, widget=widget, **options)


class Names(forms.CharField):
    """A list, typed with commas between."""

    def __init__(self, help_text: str) -> None:
        super().__init__(required=False, max_length=10_000, help_text=f"Separated by commas. {help_text}")

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) else value

    def clean(self, value: Any) -> list[str]:
        return [name.strip() for name in super().clean(value).split(",") if name.strip()]


class Access(forms.Form):
    roles = forms.MultipleChoiceField(choices=_ROLES, required=False, widget=forms.CheckboxSelectMultiple)
    teams = Names("A team sees its own agents' work. Agents with no team are open to everyone.")
    groups = Names("A request can ask for an approver from a group, such as finance. A group gives no role.")

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.in_use = names_in_use.find()
        for field, names in self.in_use._asdict().items():
            if names:
                self.fields[field].help_text += f" In use: {', '.join(names)}."

    def doubts(self) -> list[str]:
        return self.in_use.doubts(self.cleaned_data["teams"], self.cleaned_data["groups"])


class ChangedAccess(Access):
    seen = forms.CharField(required=False, widget=forms.HiddenInput)


class NewAccount(Access):
    username = forms.CharField(
        label="Name", help_text="It cannot be changed later.", widget=forms.TextInput({"autocomplete": "off"})
    )
    password = _password(
        "Password", required=False, help_text="At least 10 characters. Leave it empty for an account that uses tokens."
    )


class NewToken(forms.Form):
    name = forms.CharField(max_length=accounts.MAX_TOKEN_NAME, help_text="What will use it, such as “helpdesk”.")
    days = forms.ChoiceField(label="Expires", choices=_LIFETIMES, initial="90")
    agent = forms.CharField(
        required=False,
        label="For one agent",
        help_text="The name of an agent that runs elsewhere. The token then reaches its routes, and nothing else.",
    )
    may_decide = forms.BooleanField(required=False)
    seen = forms.IntegerField(required=False, widget=forms.HiddenInput)


class Reset(forms.Form):
    password = _password("New password", help_text="This signs the account out. Its owner and auditors see who did it.")


class OwnPassword(forms.Form):
    old_password = _password("Present password", "current-password")
    password = _password("New password", help_text="At least 10 characters, and not a common one.")
    again = _password("New password again")

    def clean_again(self) -> str:
        if self.cleaned_data["again"] != self.data.get("password"):
            raise forms.ValidationError("The two new passwords differ.")
        return self.cleaned_data["again"]
