"""What the views of forms share: reading what a browser posted, and showing why it was refused."""

from django import forms

from loops.actions.errors import Refusal


def as_typed(text: str) -> str:
    """Return a form's text with the line breaks that were typed. A browser sends each of them as CR LF."""
    return text.replace("\r\n", "\n")


def add_refusal(form: forms.Form, refusal: Refusal) -> None:
    """Show an action's refusal as errors of the form, since an error page would lose what was typed."""
    if not refusal.fields:
        form.add_error(None, refusal.detail)
    for name, problem in refusal.fields.items():
        form.add_error(name if name in form.fields else None, problem)
