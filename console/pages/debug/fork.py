"""The form that makes a fork."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.debug.common import about, agents_by_fit, excerpt, is_own, no_agent_page, whole_number
from console.pages.guard import page
from console.pages.posted import add_refusal
from loops import masks
from loops.actions import access, forks
from loops.actions.errors import Refusal
from loops.core.arguments import ArgumentError, parse_object
from loops.core.digests import digest
from loops.core.jsontext import escape_unstorable
from loops.models import Actor, Right, Task
from loops.models.transcript import Entry, result_of
from loops.tools.agent import Agent

_LONGEST_EDITABLE = 200_000
_READS = [("recorded", "Reuse the recorded results"), ("live", "Run them for real")]


class ForkForm(forms.Form):
    """The changes to make in a fork.

    Texts are shown masked, and one that comes back as it was shown keeps its stored value.
    """

    @masks.showing()
    def __init__(self, data: Any, parent: Task, kept: list[Entry], agents: list[Agent]) -> None:
        super().__init__(data, label_suffix="")
        self.texts: list[str] = []
        if message := forks.last_message(kept):
            self._add_text("message", "The last user message", message.text)
        for call in forks.last_calls(kept):
            label = f"Result of {call.tool[:80]} in round {call.round.number}"
            result = result_of(call)
            help_text = f"Called with {excerpt(call.arguments or 'nothing', 200)}"
            if not result:
                help_text += ", and given no result."
            self._add_text(f"result_{call.position}", label, result.text if result else "", help_text)
        self._add_text("new_message", "A new user message", "")
        self.fields["new_message"].required = forks.needs_a_message(kept)
        self.fields["agent"] = forms.ChoiceField(choices=[(agent.name, agent.name) for agent in agents])
        self.fields["reads"] = forms.ChoiceField(choices=_READS, initial="recorded", widget=forms.RadioSelect)
        own = " Leave it empty to use this task's." if any(is_own(agent, parent) for agent in agents) else ""
        self.fields["context"] = forms.CharField(
            required=False, help_text=f"A JSON object, which the agent's context hook is given.{own}", widget=_area(2)
        )

    def text_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self.texts]

    def clean_context(self) -> dict[str, Any] | None:
        try:
            return parse_object(self.cleaned_data["context"]) if self.cleaned_data["context"] else None
        except ArgumentError as error:
            raise forms.ValidationError(str(error).replace("arguments", "context", 1)) from None

    def changes(self) -> forks.Changes:
        typed = {name: _with_plain_newlines(self.cleaned_data[name]) for name in self.texts if name in self.data}
        edited = {name: text for name, text in typed.items() if text != self.fields[name].initial}
        return forks.Changes(
            message=edited.get("message"),
            results={
                int(name.removeprefix("result_")): text for name, text in edited.items() if name.startswith("result_")
            },
            new_message=edited.get("new_message", ""),
            context=self.cleaned_data["context"],
            live_reads=self.cleaned_data["reads"] == "live",
        )

    def _add_text(self, name: str, label: str, text: str, help_text: str = "") -> None:
        if len(text) > _LONGEST_EDITABLE:
            return
        self.texts.append(name)
        self.fields[name] = forms.CharField(
            label=escape_unstorable(label),
            initial=_with_plain_newlines(escape_unstorable(text)),
            help_text=escape_unstorable(help_text),
            required=False,
            strip=False,
            widget=_area(min(2 + len(text) // 80 + text.count("\n"), 10), "mono" if name.startswith("result_") else ""),
        )


def _area(rows: int, css_class: str = "mono") -> forms.Textarea:
    return forms.Textarea({"rows": rows, "class": css_class, "spellcheck": "false"})


def _with_plain_newlines(text: str) -> str:
    """A browser sends every line break as CR LF."""
    return text.replace("\r\n", "\n").replace("\r", "\n")


@page(Right.DEBUG, methods=("GET", "POST"))
def fork(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    parent = forks.find_material(actor, task_id)
    agents = agents_by_fit(actor, parent)
    if not agents:
        return no_agent_page(request, actor, parent)
    asked = whole_number(request, "round")
    number = max(parent.requests, 1) if asked is None else asked
    data = request.POST if request.method == "POST" else None
    form = ForkForm(data, parent, forks.kept_entries(parent, number), agents)
    status = 422 if data else 200
    warnings: list[str] = []
    if form.is_valid():
        agent_name, changes = form.cleaned_data["agent"], form.changes()
        try:
            warnings = forks.warnings_for(actor, parent, number, agent_name, changes)
            if not warnings or request.POST.get("despite") == digest(warnings):
                return redirect("task", forks.fork(actor, parent.pk, number, agent_name, changes).pk)
        except Refusal as refusal:
            access.record_refusal(actor, refusal, "POST /tasks/<str:task_id>/fork/", task=parent.pk)
            status = refusal.status
            add_refusal(form, refusal)
    shown = {"form": form, "number": number, "last": parent.requests + 1}
    shown |= {"warnings": warnings, "despite": digest(warnings)}
    return render(request, "debug/fork.html", about(parent) | shown, status=status)
