"""The form that starts a run, and says what it will cost."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.evals.common import runs_of
from console.pages.guard import is_htmx, page
from console.pages.posted import add_refusal
from loops.actions import access, evals, suites
from loops.actions.errors import Refusal
from loops.evals import spending
from loops.models import Actor, Right
from loops.tools.agent import Agent


class RunForm(forms.Form):
    agent = forms.ChoiceField(label="Agent to test")
    repeat = forms.IntegerField(
        label="Tries for each case",
        min_value=1,
        max_value=evals.MAX_REPEAT,
        help_text="A model does not always answer alike. A case passes only if all its tries do.",
    )
    max_cost = forms.DecimalField(
        label="Cost cap, in dollars",
        required=False,
        max_digits=16,
        help_text="Once this much is spent, the cases that are left are inconclusive.",
    )
    live_reads = forms.BooleanField(label="Run reads for real, in place of their recorded results", required=False)

    def __init__(self, data: Any, agents: dict[str, Agent]) -> None:
        super().__init__(data, label_suffix="")
        self.fields["agent"].choices = [(name, name) for name in agents]  # type: ignore[attr-defined]


@page(Right.DEBUG, methods=("GET", "POST"))
def start(request: HttpRequest, actor: Actor, suite_id: int) -> HttpResponse:
    suite = suites.find(actor, suite_id)
    served = access.model_agents_for(actor.account).items()
    agents = {name: agent for name, agent in served if not suite.team or agent.team in (None, suite.team)}
    given: Any = request.POST or request.GET
    if not given:  # Offer the agent of the last run, or else the first.
        last = runs_of(actor, suite).filter(agent__in=agents).first()
        given = {"agent": last.agent if last else next(iter(agents), ""), "repeat": 1}
    form = RunForm(given, agents)
    status = 422 if request.method == "POST" else 200
    estimate = None
    if form.is_valid():
        chosen = dict(form.cleaned_data)
        name = chosen.pop("agent")
        estimate = spending.estimate(suite.cases.all(), agents[name], chosen["repeat"])
        if request.method == "POST":
            try:
                return redirect("eval_run", evals.start(actor, name, suite, **chosen).pk)
            except Refusal as refusal:
                access.record_refusal(actor, refusal, "POST /evals/suites/<int:suite_id>/run/")
                status = refusal.status
                add_refusal(form, refusal)
    shown = {"suite": suite, "size": suite.cases.count(), "agents": agents, "form": form, "estimate": estimate}
    return render(request, "evals/_estimate.html" if is_htmx(request) else "evals/start.html", shown, status=status)
