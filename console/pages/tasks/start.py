"""The form that starts a task."""

import secrets
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django_htmx.http import HttpResponseClientRedirect

from console.pages.guard import is_htmx, page
from console.pages.posted import add_refusal, as_typed
from console.pages.tasks.pictures import uploaded
from loops.actions import access, tasks
from loops.actions.errors import Forbidden, Invalid, TooLarge, TooMany
from loops.actions.pictures import Upload
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.digests import digest
from loops.demo.examples import EXAMPLE_PROMPTS
from loops.models import Actor, Right, Task
from loops.tools.agent import Agent


class StartForm(forms.Form):
    agent = forms.ChoiceField(error_messages={"invalid_choice": "That agent is not served here. Choose another."})
    prompt = forms.CharField(label="Message", widget=forms.Textarea({"rows": 5, "autofocus": True}))
    reference = forms.CharField(required=False, help_text="What your own system calls this, such as a ticket’s number.")
    url = forms.CharField(required=False, label="Link", help_text="Where approvers can read more.")
    context = forms.CharField(
        required=False,
        widget=forms.Textarea({"rows": 3, "class": "mono", "placeholder": '{"customer_id": "C-17"}'}),
        help_text="One JSON object. The tools receive it as trusted data; the model never sees it.",
    )
    key = forms.CharField(widget=forms.HiddenInput, required=False)

    def offer(self, agents: dict[str, Agent]) -> None:
        """Fill the choice of agents. Real models come before scripted ones, since the first is preselected."""
        ordered = sorted(agents.values(), key=lambda agent: agent.model.scripted)
        choices = [(a.name, f"{a.name} · {a.model.name} ({a.model.provider_label})") for a in ordered]
        self.fields["agent"].choices = choices  # type: ignore[attr-defined]

    def clean_prompt(self) -> str:
        return as_typed(self.cleaned_data["prompt"])

    def clean_context(self) -> dict[str, Any]:
        try:
            return parse_arguments(self.cleaned_data["context"] or "{}")
        except ArgumentError as error:
            problems = "; ".join(f"{field}: {rule}" if field else rule for field, rule in error.problems)
            raise forms.ValidationError(f"This cannot be used: {problems}.") from None

    def start(self, actor: Actor, attachments: list[Upload]) -> Task:
        given = self.cleaned_data
        # The same form sent twice is one task. Changed and sent again, it is another.
        key = digest([given, [upload.name for upload in attachments]]) if given["key"] else None
        return tasks.start(
            actor,
            given["agent"],
            given["prompt"],
            idempotency_key=key,
            attachments=attachments,
            context=given["context"],
            reference=given["reference"],
            url=given["url"],
        )


@page(Right.START, methods=("GET", "POST"))
def new_task(request: HttpRequest, actor: Actor) -> HttpResponse:
    agents = access.model_agents_for(actor.account)
    posted = request.method == "POST"
    initial = {"key": secrets.token_urlsafe(), "prompt": request.GET.get("prompt"), "agent": request.GET.get("agent")}
    form = StartForm(request.POST if posted else None, initial=initial)
    form.offer(agents)
    status = 422 if posted else 200
    if form.is_valid():
        try:
            url = reverse("task", args=[form.start(actor, uploaded(request)).pk])
            return HttpResponseClientRedirect(url) if is_htmx(request) else redirect(url)
        except (Invalid, Forbidden, TooLarge, TooMany) as refusal:
            access.record_refusal(actor, refusal, "POST /tasks/new/")
            add_refusal(form, refusal)
            status = refusal.status
    shown = {"form": form, "agents": agents, "examples": EXAMPLE_PROMPTS if settings.DEMO else ()}
    if is_htmx(request):
        # The form is replaced in place, which keeps its chosen pictures. htmx does that only on a 200.
        return render(request, "tasks/new.html", shown)
    return render(request, "tasks/new.html", shown | {"lost": request.FILES.getlist("attachments")}, status=status)
