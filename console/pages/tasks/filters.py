"""The task list's filters, which live in the URL, and the query for one page of it."""

from collections.abc import Iterable
from datetime import UTC, datetime, time
from typing import Any, NamedTuple

from django import forms
from django.db.models import Exists, OuterRef, Q, QuerySet

from console.pages import spelling
from console.pages.tasks.summaries import ANSWERED
from loops import conversation
from loops.core.state_names import name_of_state
from loops.core.vocabulary import Outcome, Status, StopReason
from loops.insight.models import DoubledCall, Finding, Trouble
from loops.insight.stats.problems import TROUBLES
from loops.models import Origin, Proposal, Task, ToolResult
from loops.models.lookups import reads_as
from loops.models.rounds import WENT_WRONG
from loops.models.tasks import EVALS, RECORDINGS

STATUSES = [each.value for each in Status]
STATUSES.insert(STATUSES.index(Status.AWAITING_CALLER) + 1, ANSWERED)
_NEWEST = 2000  # Tasks that are tried one by one for a call or a finding, before those are scanned instead.
_OF_CALL = {"tool": "tool", "outcome": "result__outcome", "code": "result__code"}
_ORIGINS = {origin: name_of_state(origin) for origin in Origin.values} | {
    Origin.LIVE.value: "An agent that runs here",
    Origin.IMPORT.value: "An imported file",
    Origin.GATE.value: "The gate",
    Origin.PROXY.value: "The proxy",
    Origin.TRACES.value: "OpenTelemetry traces",
}


class _Wanted(NamedTuple):
    """A condition on a task in two forms, of which each is quick where the other is slow."""

    test: Q  # For one task at a time.
    tasks: QuerySet[Task]  # All that meet it.


def _having(rows: QuerySet[Any]) -> _Wanted:
    return _Wanted(Q(Exists(rows.filter(task=OuterRef("pk")))), Task.objects.filter(pk__in=rows.values("task_id")))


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
    problem = forms.ChoiceField(choices=[("", "Any"), *TROUBLES.items()], required=False)
    tool = _free_text("tools")
    outcome = _one_of(Outcome, "Call outcome")
    code = _free_text("codes", "Call code")
    stop_reason = _one_of(StopReason)
    finding = _free_text("rules")
    origin = forms.ChoiceField(choices=[("", "Any"), *_ORIGINS.items()], required=False, label="Came from")
    reference = forms.CharField(required=False, max_length=200, widget=forms.TextInput({"placeholder": "Any"}))
    since = _day("From (UTC)")
    until = _day("To (UTC)")
    status = forms.ChoiceField(choices=[(each, each) for each in STATUSES], required=False, widget=forms.HiddenInput)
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
        """Return the leads of up to `count` of the conversations that pass the filters, newest first."""
        given = self.cleaned_data
        tasks = self._narrowed(tasks).filter(conversation.is_lead())
        if given["reference"]:
            tasks = tasks.filter(pk__in=conversation.leads_of(Task.objects.filter(self._of_reference())))
        wanted = self._of_any_task()
        if given["until"] and not wanted:
            return list(_by_start(tasks, given["before"])[:count])
        if given["before"]:
            tasks = tasks.filter(id__lt=given["before"])
        tasks = tasks.order_by("-id")
        if not wanted:
            return list(tasks[:count])
        # What is common fills the page from the newest tasks. What is rare is quicker to find from its own index.
        edge = tasks.values_list("id", flat=True)[_NEWEST:].first() or ""
        found = list(tasks.filter(*(conversation.has_task(each.test) for each in wanted), id__gt=edge)[:count])
        if len(found) < count and edge:
            rarest, *others = wanted
            older = tasks.filter(id__in=conversation.leads_of(rarest.tasks), id__lte=edge)
            found += older.filter(*(conversation.has_task(each.test) for each in others))[: count - len(found)]
        return found

    def _of_any_task(self) -> list[_Wanted]:
        """List the conditions that any task of a conversation may meet for it, with the likely rarest first."""
        given = self.cleaned_data
        wanted = []
        if given["finding"]:
            wanted.append(_having(Finding.objects.filter(rule=given["finding"])))
        if self.of_call:
            calls = Proposal.objects.filter(**self.of_call)
            if given["outcome"]:  # To a recording, a write that a person rejected has failed. The gate knows better.
                calls = calls.filter(~Exists(DoubledCall.objects.filter(proposal=OuterRef("pk"))))
            wanted.append(_Wanted(test=_having(calls).test, tasks=_having(self._indexed(calls)).tasks))
        if given["origin"] in RECORDINGS:
            wanted.append(_Wanted(Q(origin=given["origin"]), Task.objects.filter(origin=given["origin"])))
        return wanted

    def _of_reference(self) -> Q:
        return Q(reads_as("reference", self.cleaned_data["reference"]))

    def _indexed(self, calls: QuerySet[Proposal]) -> QuerySet[Proposal]:
        """Select the same calls through an index, if one serves.

        Only results that went wrong are indexed, so that storing the others costs nothing more.
        """
        wanted = {name: self.cleaned_data[name] for name in ("outcome", "code") if _OF_CALL[name] in self.of_call}
        if wanted in ({}, {"outcome": Outcome.SUCCEEDED}):
            return calls
        return calls.filter(pk__in=ToolResult.objects.filter(WENT_WRONG, **wanted).values("pk"))

    def _narrowed(self, tasks: QuerySet[Task]) -> QuerySet[Task]:
        """Apply the filters that a conversation's lead can answer by itself."""
        given = self.cleaned_data
        tasks = tasks.filter(**{name: given[name] for name in ("agent", "stop_reason") if given[name]})
        if given["status"] == ANSWERED:
            tasks = tasks.filter(conversation.is_answered())
        elif given["status"] == Status.AWAITING_CALLER:
            tasks = tasks.filter(~conversation.is_answered(), status=given["status"])
        elif given["status"]:
            tasks = tasks.filter(status=given["status"])
        if not given["origin"]:  # One eval run makes hundreds of forks.
            tasks = tasks.exclude(origin__in=EVALS)
        elif given["origin"] not in RECORDINGS:
            tasks = tasks.filter(origin=given["origin"])
        if given["problem"]:
            tasks = tasks.filter(id__in=Trouble.objects.filter(kind=given["problem"]).values("task_id"))
        if given["since"]:
            tasks = tasks.filter(created_at__gte=datetime.combine(given["since"], time.min, UTC))
        if given["until"]:
            tasks = tasks.filter(created_at__lte=datetime.combine(given["until"], time.max, UTC))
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
