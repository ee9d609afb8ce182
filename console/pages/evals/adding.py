"""Add a task, a filtered list or a search's hits to a suite."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from console.pages.debug.common import about, best_agent, excerpt
from console.pages.debug.search import SearchFilters
from console.pages.evals.common import left_out_tasks, why_left_out, written
from console.pages.guard import page
from console.pages.tasks.summaries import titles_of
from loops import conversation, masks
from loops.actions import access, forks, suites
from loops.actions.errors import Invalid, Refusal
from loops.evals.cases import cases_of, expected
from loops.evals.models import Suite
from loops.insight.search import finding
from loops.insight.search.terms import Query
from loops.models import Actor, Right, Task

MOST = suites.MAX_TASKS_AT_ONCE


class AddForm(forms.Form):
    suite = forms.ChoiceField(required=False)
    name = forms.CharField(label="Or a new suite's name", required=False, max_length=64)
    team = forms.ChoiceField(label="The new suite's team", required=False)

    def __init__(self, data: Any, offered: list[Suite], teams: list[str]) -> None:
        super().__init__(data, label_suffix="")
        fields: Any = self.fields
        fields["suite"].choices = [("", "Choose…"), *((each.pk, str(each)) for each in offered)]
        fields["team"].choices = [(team, team or "None: every developer sees it") for team in teams]
        if not offered:
            fields["name"].label = "The new suite's name"
            fields["name"].required = True

    def clean(self) -> None:
        if bool(self.cleaned_data.get("suite")) == bool(self.cleaned_data.get("name")) and not self.errors:
            self.add_error("name", "Either choose a suite, or name a new one.")


@page(Right.DEBUG, methods=("GET", "POST"))
def add(request: HttpRequest, actor: Actor) -> HttpResponse:
    one = forks.find_material(actor, request.GET["task"]) if "task" in request.GET else None
    tasks = [one] if one else _listed(request, actor)
    teams = sorted({task.team for task in tasks if actor.account.works_for(task.team)} - {""})
    own = Suite.objects.filter(team__in=[one.team] if one and one.team else ["", *actor.account.teams])
    offered = list(own.order_by("name", "team"))
    form = AddForm(request.POST or None, offered, teams or [""])
    status = 422 if request.POST else 200
    left_out: dict[str, str] = {}
    if form.is_valid():
        try:
            return _added(request, actor, form.cleaned_data, one)
        except Refusal as refusal:
            access.record_refusal(actor, refusal, "POST /evals/add/")
            status = refusal.status
            if isinstance(refusal, suites.NothingToAdd):
                left_out = why_left_out(refusal.added)
            form.add_error("name" if "name" in refusal.fields else None, refusal.detail)
    choices = _turns(actor, one) if one else _conversations(tasks[:MOST])
    ticked = set(request.POST.getlist("chosen"))
    shown = {
        "choices": [choice | {"ticked": not request.POST or choice["value"] in ticked} for choice in choices],
        "more": len(tasks) > MOST,
        "form": form,
        "offered": offered,
        "teams": teams,
        "left_out": left_out_tasks(actor, left_out),
    }
    return render(request, "evals/add.html", shown | (about(one) if one else {}), status=status)


def _listed(request: HttpRequest, actor: Actor) -> list[Task]:
    """The newest that the list or the search would show, and one more if there are more."""
    usable = Task.objects.visible_to(actor.account).filter(parent=None, erased_at=None)
    filters = SearchFilters(request.GET)
    if not filters.is_valid():
        raise Invalid("The filters in this address are not valid.")
    if not filters.cleaned_data["q"]:
        return filters.newest(usable, MOST + 1)
    found: list[Task] = []
    query = Query.parse(filters.cleaned_data["q"])
    older = None
    while query and len(found) <= MOST:
        hits, older = finding.search(filters.apply(usable), query, older)
        found += (hit.task for hit in hits)
        if older is None:
            break
    return found


@masks.showing()
def _conversations(tasks: list[Task]) -> list[dict[str, Any]]:
    """A choice for each conversation, although a search may have found several of its tasks."""
    leads = {each.lead: None for each in conversation.of_each(tasks).values()}
    titles = titles_of(leads)
    return [{"task": task, "title": titles[task.pk], "value": task.pk} for task in leads]


@masks.as_stored()  # The tools validate what is expected.
def _turns(actor: Actor, task: Task) -> list[dict[str, Any]]:
    mask = masks.mask_of(task)
    agent = best_agent(actor, task)
    choices = []
    for turn in cases_of(task):
        wanted = expected(turn, agent, {})
        if wanted:
            choices.append(
                {
                    "value": str(turn.number),
                    "title": excerpt(mask.text(turn.message.text), 300),
                    "turn": turn.number,
                    "wanted": wanted,
                    "writes": [written(write, mask) for write in wanted.writes],
                    "rejected": [written(write, mask) for write in wanted.rejected],
                }
            )
    return choices


def _added(request: HttpRequest, actor: Actor, given: dict[str, Any], one: Task | None) -> HttpResponse:
    chosen = [value for value in request.POST.getlist("chosen") if value.isprintable()]
    if not chosen:
        raise Invalid("Nothing is ticked.")
    if one:  # What is ticked is that task's turns.
        task_ids = [one.pk]
        turns = {int(value) for value in chosen if value.isdecimal() and len(value) < 10}
    else:
        task_ids = chosen
        turns = None
    if given["suite"]:
        suite = suites.find(actor, int(given["suite"]))
        added = suites.add(actor, suite.pk, task_ids, turns)
    else:
        suite, added = suites.create_with(actor, given["name"], given["team"], task_ids, turns)
    request.session[f"left out of {suite.pk}"] = why_left_out(added)
    remarks = {
        "case{} already there": added.already_there,
        "task{} with no case": len(added.tasks_without_a_case),
        "task{} of another team than the suite's": len(added.tasks_of_other_teams),
    }
    left_out = ", ".join(f"{count:,} {words.format(pluralize(count))}" for words, count in remarks.items() if count)
    said = f"Added {added.cases:,} case{pluralize(added.cases)}."
    if left_out:
        said += f" Left out: {left_out}."
    if added.is_full:
        said += f" The suite is full, at {suites.MAX_CASES:,} cases."
    if added.cases and not added.is_full:
        messages.success(request, said)
    else:
        messages.warning(request, said)
    return redirect("suite", suite.pk)
