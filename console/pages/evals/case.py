"""What a case expects, and the form that corrects it."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.debug.common import best_agent, excerpt
from console.pages.evals.common import written
from console.pages.guard import page
from console.pages.posted import add_refusal
from loops import masks
from loops.actions import access, suites
from loops.actions.errors import Refusal
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.jsontext import escape_unstorable
from loops.core.masking import Mask
from loops.evals.cases import CHECKS, Expected, expected, turn_of
from loops.models import Actor, Right


def _lines(label: str, help_text: str = "", rows: int = 2) -> forms.CharField:
    widget = forms.Textarea({"rows": rows, "class": "mono", "spellcheck": "false"})
    return forms.CharField(label=label, required=False, help_text=help_text, widget=widget)


class CorrectionForm(forms.Form):
    writes = _lines(
        "Expected writes", "One on each line: the tool's name, then its arguments as JSON. Empty is none.", 4
    )
    confirmed = forms.BooleanField(label="I have reviewed these writes", required=False)
    must_call = _lines("Tools that must be called")
    must_not_call = _lines("Tools that must not be called")
    must_say = _lines("Words that the answer must hold")
    must_not_say = _lines("Words that the answer must not hold")

    def __init__(self, data: Any, wanted: Expected, mask: Mask) -> None:
        texts = {name: list(map(mask.text, getattr(wanted, name))) for name in CHECKS}
        texts["writes"] = [written(write, mask) for write in wanted.writes]
        initial = {name: escape_unstorable("\n".join(lines)) for name, lines in texts.items()}
        super().__init__(data, initial=initial, label_suffix="")
        self.was_corrected = wanted.basis == "developer"

    def clean_writes(self) -> list[dict[str, Any]]:
        writes = []
        for number, line in enumerate(_split(self.cleaned_data["writes"]), 1):
            tool, brace, rest = line.partition("{")
            try:
                writes.append({"tool": tool.strip(), "arguments": parse_arguments(brace + rest or "{}")})
            except ArgumentError as error:
                raise forms.ValidationError(f"Write {number}: {error}") from None
        return writes

    def correction(self) -> dict[str, Any]:
        """Return what the developer corrected.

        Writes that come back as they were shown are no correction, unless the developer confirms them.
        """
        given = self.cleaned_data
        correction: dict[str, Any] = {}
        for name in CHECKS:
            if lines := _split(given[name]):
                correction[name] = lines
        is_changed = _split(self.data.get("writes", "")) != _split(self.initial["writes"])
        if is_changed or given["confirmed"] or self.was_corrected:
            correction["writes"] = given["writes"]
        return correction


def _split(text: str) -> list[str]:
    return [line.strip() for line in text.split("\n") if line.strip()]


@page(Right.DEBUG, methods=("GET", "POST"))
@masks.as_stored()  # The tools validate what is expected.
def case(request: HttpRequest, actor: Actor, case_id: int) -> HttpResponse:
    found = suites.find_case(actor, case_id)
    turn = turn_of(found)
    mask = found.mask
    agent = best_agent(actor, found.task)
    wanted = expected(turn, agent, found.corrected) if turn else None
    if not wanted:
        wanted = Expected(basis="decisions")
    form = CorrectionForm(request.POST or None, wanted, mask)
    status = 422 if request.POST else 200
    if "reset" in request.POST or form.is_valid():
        try:
            suites.correct(actor, case_id, {} if "reset" in request.POST else form.correction(), wanted)
            messages.success(request, "Saved. The next run is judged by it.")
            return redirect("case", case_id)
        except Refusal as refusal:
            access.record_refusal(actor, refusal, "POST /evals/cases/<int:case_id>/")
            status = refusal.status
            add_refusal(form, refusal)
    shown = {
        "case": found,
        "said": excerpt(mask.text(found.message.text)),
        "round": found.message.after_round + 1,
        "wanted": wanted,
        "agent": agent,
        "rejected": [written(write, mask) for write in wanted.rejected],
        "form": form,
        "checks": [form[name] for name in CHECKS],
    }
    return render(request, "evals/case.html", shown, status=status)


@page(Right.DEBUG, methods=("POST",))
def remove(request: HttpRequest, actor: Actor, case_id: int) -> HttpResponse:
    suite_id = suites.find_case(actor, case_id).suite_id
    suites.remove(actor, case_id)
    messages.success(request, "The case was taken out of the suite.")
    return redirect("suite", suite_id)
