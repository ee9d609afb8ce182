"""Search, narrowed by the task list's filters."""

from typing import Any
from urllib.parse import urlencode

from django import forms
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.debug.common import whole_number
from console.pages.guard import page
from console.pages.tasks.filters import STATUSES, TaskFilters
from console.pages.tasks.outline import FEWEST_ROUNDS
from console.pages.tasks.summaries import summaries_of
from console.templatetags.ui import words
from loops import conversation
from loops.insight.models import Change
from loops.insight.search import finding
from loops.insight.search.terms import Query
from loops.models import Actor, Operation, Right, Task
from loops.models.lookups import ID

_LONGEST_QUERY = 500


class SearchFilters(TaskFilters):
    q = forms.CharField(label="Search", required=False, max_length=_LONGEST_QUERY, widget=forms.HiddenInput)
    status = forms.ChoiceField(choices=[("", "Any"), *((each, words(each)) for each in STATUSES)], required=False)

    def apply(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        """Keep the tasks that pass the filters. Unlike the list, search takes each task of a conversation by itself."""
        tasks = self._narrowed(tasks).filter(*(each.test for each in self._of_any_task()))
        return tasks.filter(self._of_reference()) if self.cleaned_data["reference"] else tasks


@page(Right.READ)
def search(request: HttpRequest, actor: Actor) -> HttpResponse:
    filters = SearchFilters(request.GET)
    visible = Task.objects.visible_to(actor.account)
    shown = {"filters": filters, "q": request.GET.get("q", "")}
    if not filters.is_valid():
        return render(request, "debug/search.html", shown, status=400)
    words_typed = filters.cleaned_data["q"]
    if named := _page_of(actor, words_typed.lower()):
        return redirect(named)
    if query := Query.parse(words_typed):
        hits, older = finding.search(filters.apply(visible), query, whole_number(request, "older"))
        shown["behind"] = Change.objects.filter(actor.account.visibility("task__team")).exists()
        shown |= {"hits": _titled([_shown(hit, words_typed) for hit in hits]), "older": older}
    elif filters.in_use and not words_typed:
        tasks = filters.newest(visible, finding.PAGE_SIZE + 1)
        shown["hits"] = _titled([{"task": task} for task in tasks[: finding.PAGE_SIZE]])
        shown["before"] = tasks[-2].pk if len(tasks) > finding.PAGE_SIZE else None
    return render(request, "debug/search.html", shown)


def _titled(hits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Keep the first hit of each conversation, under the conversation's title and status."""
    conversations = conversation.of_each([hit["task"] for hit in hits])
    firsts: dict[Task, dict[str, Any]] = {}
    for hit in hits:
        firsts.setdefault(conversations[hit["task"].pk].lead, hit)
    return [firsts[each.task] | {"title": each.title, "status": each.status} for each in summaries_of(list(firsts))]


def _shown(hit: finding.Hit, typed: str) -> dict[str, Any]:
    """Return a hit's row.

    Its link opens a long task at the words that were found. If no snippet names the round, the task's own page searches
    for them.
    """
    place = ""
    if hit.task.requests >= FEWEST_ROUNDS:
        first = hit.snippets[0] if hit.snippets else None
        place = "?" + urlencode({"q": first.found if first else typed.strip('"')})
        if first and first.round:
            place += f"&at=round-{first.round}#round-{first.round}"
    return {"task": hit.task, "snippets": hit.snippets, "place": place}


def _page_of(actor: Actor, typed: str) -> str | None:
    """The page of the task or operation that has this id."""
    if not ID.fullmatch(typed):
        return None
    if Task.objects.visible_to(actor.account).filter(pk=typed).exists():
        return reverse("task", args=[typed])
    if Operation.objects.visible_to(actor.account).filter(pk=typed).exists():
        return reverse("receipt" if actor.account.may(Right.AUDIT) else "operation", args=[typed])
    return None
