"""The task list's filters, which live in the URL, and the query for one page of it."""

from collections.abc import Iterable
from datetime import UTC, datetime, time
from typing import Any

from django import forms
from django.db.models import Exists, OuterRef, QuerySet

from console.pages import spelling
from loops.core.state_names import name_of_state
from loops.core.vocabulary import Outcome, Status, StopReason
from loops.insight.models import Finding
from loops.models import Origin, Proposal, Task, ToolResult
from loops.models.lookups import reads_as
from loops.models.rounds import WENT_WRONG
from loops.models.tasks import EVALS

_NEWEST = 2000  # Tasks that are tried one by one for a call, before the calls are scanned instead.
_OF_TASK = ("agent", "status", "stop_reason", "origin")
_OF_CALL = {"tool": "tool", "outcome": "result__outcome", "code": "result__code"}
_ORIGINS = {origin: name_of_state(origin) for origin in Origin.values} | {
    Origin.LIVE.value: "An agent that runs here",
    Origin.IMPORT.value: "An imported file",
    Origin.GATE.value: "The gate",
    Origin.PROXY.value: "The proxy",
    Origin.TRACES.value: "OpenTelemetry traces",
}


def _one_of(values: Iterable[str], label: str | None = None) -> forms.ChoiceField:
    choices = [("", "Any"), *((value, name_of_state(value)) for value in values)]
    return forms.ChoiceField(choices=choices, required=False, label=label)


def _free_text(suggestions: str, label: str | None = None) -> forms.CharField:
    """A text field with suggestions.

    It is not a choice, since imports and old tasks hold names that no agent has now.
    """
    widget = forms.TextInput({"list": suggestions, "placeholder": "Any", "autocomplete": "off"})
    return forms.CharField(required=False, max_length=200, label=label, widget=widget)


def _day(label: str) -> forms.DateField:
    return forms.DateField(required=False, label=label, widget=forms.DateInput({"type": "date"}))


class TaskFilters(forms.Form):
    agent = _free_text("agents")
    tool = _free_text("tools")
    outcome = _one_of(Outcome, "Call outcome")
    code = _free_text("codes", "Call code")
    stop_reason = _one_of(StopReason)
    finding = _free_text("rules")
    origin = forms.ChoiceField(choices=[("", "Any"), *_ORIGINS.items()], required=False, label="Came from")
    reference = forms.CharField(required=False, max_length=200, widget=forms.TextInput({"placeholder": "Any"}))
    since = _day("From (UTC)")
    until = _day("To (UTC)")
    status = forms.ChoiceField(choices=[(s.value, s.value) for s in Status], required=False, widget=forms.HiddenInput)
    before = forms.CharField(required=False, max_length=32, widget=forms.HiddenInput)  # The last task already listed.

    def clean_agent(self) -> str:
        return spelling.of_agent(self.cleaned_data["agent"])

    def clean_tool(self) -> str:
        return spelling.of_tool(self.cleaned_data["tool"])

    @property
    def in_use(self) -> int:
        return sum(bool(field.value()) for field in self.visible_fields())

    @property
    def of_call(self) -> dict[str, Any]:
        """The conditions that one and the same call of a task must meet."""
        wanted = {column: self.cleaned_data[name] for name, column in _OF_CALL.items() if self.cleaned_data.get(name)}
        # No result says "unknown", so this looks for writes whose outcome is or once was unknown.
        if wanted.get("result__outcome") == Outcome.UNKNOWN:
            del wanted["result__outcome"]
            wanted["operation__unknown_at__isnull"] = False
        return wanted

    def newest(self, tasks: QuerySet[Task], count: int) -> list[Task]:
        """Return up to `count` of the tasks that pass the filters, newest first."""
        tasks = self._narrowed(tasks)
        before = self.cleaned_data["before"]
        if self.cleaned_data["until"] and not self.of_call:
            return list(_by_start(tasks, before)[:count])
        if before:
            tasks = tasks.filter(id__lt=before)
        tasks = tasks.order_by("-id")
        if not self.of_call:
            return list(tasks[:count])
        # A common call fills the page from the newest tasks. A rare one is quicker to find from the calls' side.
        calls = Proposal.objects.filter(**self.of_call)
        edge = tasks.values_list("id", flat=True)[_NEWEST:].first() or ""
        found = list(tasks.filter(Exists(calls.filter(task=OuterRef("pk"))), id__gt=edge)[:count])
        if len(found) < count and edge:
            found += tasks.filter(id__in=self._indexed(calls).values("task_id"), id__lte=edge)[: count - len(found)]
        return found

    def _indexed(self, calls: QuerySet[Proposal]) -> QuerySet[Proposal]:
        """Select the same calls through an index, if one serves.

        Only results that went wrong are indexed, so that storing the others costs nothing more.
        """
        wanted = {name: self.cleaned_data[name] for name in ("outcome", "code") if _OF_CALL[name] in self.of_call}
        if wanted in ({}, {"outcome": Outcome.SUCCEEDED}):
            return calls
        return calls.filter(pk__in=ToolResult.objects.filter(WENT_WRONG, **wanted).values("pk"))

    def _narrowed(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        given = self.cleaned_data
        tasks = tasks.filter(**{name: given[name] for name in _OF_TASK if given[name]})
        if not given["origin"]:  # One eval run makes hundreds of forks.
            tasks = tasks.exclude(origin__in=EVALS)
        if given["reference"]:
            tasks = tasks.filter(reads_as("reference", given["reference"]))
        if given["since"]:
            tasks = tasks.filter(created_at__gte=datetime.combine(given["since"], time.min, UTC))
        if given["until"]:
            tasks = tasks.filter(created_at__lte=datetime.combine(given["until"], time.max, UTC))
        if given["finding"]:
            tasks = tasks.filter(id__in=Finding.objects.filter(rule=given["finding"]).values("task_id"))
        return tasks


def _by_start(tasks: QuerySet[Task], before: str) -> QuerySet[Task]:
    """Page by start time. In the order of ids, the database would pass over every later task to reach an old day."""
    if before:
        start = Task.objects.filter(pk=before).values_list("created_at", flat=True).first()
        if start:
            tasks = tasks.filter(created_at__lte=start).exclude(created_at=start, id__gte=before)
        else:  # That task was a recording, which has since been merged into another.
            tasks = tasks.filter(id__lt=before)
    return tasks.order_by("-created_at", "-id")
