"""Search, narrowed by the task list's filters."""

from django import forms
from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.debug.common import about, whole_number
from console.pages.guard import page
from console.pages.tasks.filters import TaskFilters
from console.templatetags.ui import words
from loops.core.vocabulary import Status
from loops.insight.models import Change
from loops.models import Actor, Proposal, Right, Task
from loops.search import finding
from loops.search.terms import Query

_LONGEST_QUERY = 500


class SearchFilters(TaskFilters):
    q = forms.CharField(label="Search", required=False, max_length=_LONGEST_QUERY, widget=forms.HiddenInput)
    status = forms.ChoiceField(choices=[("", "Any"), *((each.value, words(each)) for each in Status)], required=False)

    def apply(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        calls = Proposal.objects.filter(task=OuterRef("pk"), **self.of_call)
        return self._narrowed(tasks.filter(Exists(calls)) if self.of_call else tasks)


@page(Right.READ)
def search(request: HttpRequest, actor: Actor) -> HttpResponse:
    filters, visible = SearchFilters(request.GET), Task.objects.visible_to(actor.account)
    shown = {"filters": filters, "q": request.GET.get("q", "")}
    if not filters.is_valid():
        return render(request, "debug/search.html", shown, status=400)
    if query := Query.parse(filters.cleaned_data["q"]):
        hits, older = finding.search(filters.apply(visible), query, whole_number(request, "older"))
        behind = Change.objects.filter(actor.account.visibility("task__team")).exists()
        found = [about(hit.task) | {"snippets": hit.snippets} for hit in hits]
        return render(request, "debug/search.html", shown | {"hits": found, "older": older, "behind": behind})
    return render(request, "debug/search.html", shown)
