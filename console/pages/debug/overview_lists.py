"""The tasks, calls and writes behind the overview's figures: one row for each thing that was counted."""

from decimal import Decimal
from typing import Any

from django import forms
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.debug.common import excerpt, pager, whole_number
from console.pages.guard import page
from console.pages.tasks.summaries import summaries_of, titles_of
from console.templatetags.ui import words
from loops import conversation
from loops.actions.errors import Invalid
from loops.core.vocabulary import ENDED, Outcome, StopReason
from loops.insight.stats import totals
from loops.insight.stats.counted import BY_PEOPLE, IS_CHARTED, UNDECIDED, Scope
from loops.insight.stats.problems import KINDS
from loops.models import Actor, Right, Task, ToolResult
from loops.models.rounds import WENT_WRONG
from loops.models.transcript import result_of

NO_SUCH_TOOL = "?"  # No tool has this name.
DECISIONS = {
    "approved": "approved as proposed",
    "edited": "edited, then approved",
    "sent_back": "sent back",
    "rejected": "rejected",
    "policy": "approved by policy",
    "pending": "pending",
    "expired": "expired",
    "cancelled": "cancelled",
    "decided": "decided by people",
    "undecided": "left undecided",
}
_SEVERAL = {"decided": BY_PEOPLE, "undecided": UNDECIDED}
_VERSION = r"^[a-z0-9]{1,12}$"
_ROWS_A_PAGE = 100
MOST_LISTED = 10_000  # Past these nothing is counted, so that a list opens as fast among a million tasks.


def _one_of(values: Any) -> forms.ChoiceField:
    return forms.ChoiceField(choices=[(value, value) for value in values], required=False)


class _Filters(forms.Form):
    since = forms.DateField()
    until = forms.DateField(required=False)
    agent = forms.CharField(required=False, max_length=64)
    status = _one_of(["finished", *ENDED])
    stop_reason = _one_of(StopReason)
    having = _one_of(["tokens", "cost", "time"])
    tool = forms.CharField(required=False, max_length=200)
    outcome = _one_of(Outcome)
    decision = _one_of(DECISIONS)
    problem = _one_of(KINDS)
    version = forms.RegexField(_VERSION, required=False)
    before = forms.RegexField(_VERSION, required=False)


@page(Right.DEBUG)
def tasks(request: HttpRequest, actor: Actor) -> HttpResponse:
    scope, given = read_filters(request, actor)
    found = totals.tasks_with(scope, given["version"], given["problem"]) if given["version"] else scope.tasks()
    found = found.defer("context", "detail", "trace", "draft")
    if given["status"]:
        found = found.filter(status__in=ENDED if given["status"] == "finished" else [given["status"]])
    if given["stop_reason"]:
        found = found.filter(stop_reason=given["stop_reason"])
    if given["having"] == "tokens":
        found = found.filter(conversation.has_task(IS_CHARTED & Q(tokens__gt=0)))
    elif given["having"] == "cost":
        found = found.filter(conversation.has_task(IS_CHARTED & ~Q(cost_text="")))

    how = [given["status"]]
    if given["stop_reason"]:
        how.append(f"ended as {words(given['stop_reason']).lower()}")
    if given["having"]:
        how.append(f"finished or recorded, with their {given['having']} known")
    if given["version"]:
        how.append(f"under the instructions {given['version'][:7]}")
        if given["problem"]:
            how.append(f"with {KINDS[given['problem']]}")
    return _render(request, scope, "task", how, found, summaries_of)


@page(Right.DEBUG)
def calls(request: HttpRequest, actor: Actor) -> HttpResponse:
    scope, given = read_filters(request, actor)
    found = totals.calls(scope).select_related("task", "round", "result").defer("round__message")
    how = []
    if given["tool"] == NO_SUCH_TOOL:
        found = found.filter(kind="")
        how.append("to no such tool")
    elif given["tool"]:
        found = found.filter(tool=given["tool"]).exclude(kind="")
        how.append(f"to {given['tool']}")
    if given["outcome"] == Outcome.UNKNOWN:
        found = found.filter(operation__unknown_at__isnull=False)
        how.append("unknown, now or for a time")
    elif given["outcome"]:
        indexed = Q() if given["outcome"] == Outcome.SUCCEEDED else WENT_WRONG
        found = found.filter(pk__in=ToolResult.objects.filter(indexed, outcome=given["outcome"]).values("pk"))
        how.append(given["outcome"])
    if given["having"] == "time":
        found = found.filter(result__seconds__isnull=False)
    if given["having"]:
        how.append("timed")
    return _render(request, scope, "call", how, found, _calls)


@page(Right.DEBUG)
def writes(request: HttpRequest, actor: Actor) -> HttpResponse:
    scope, given = read_filters(request, actor)
    found = scope.writes().select_related("task")
    tool, decision = given["tool"], given["decision"]
    how = []
    if tool:
        found = found.filter(tool=tool)
        how.append(f"of {tool}")
    if decision:
        found = found.filter(decision__in=_SEVERAL.get(decision, [decision]))
        how.append(DECISIONS[decision])
    return _render(request, scope, "write", how, found, _writes)


def read_filters(request: HttpRequest, actor: Actor) -> tuple[Scope, dict[str, Any]]:
    filters = _Filters(request.GET)
    if not filters.is_valid():
        name, problems = next(iter(filters.errors.items()))
        raise Invalid(f"In the address, {name}: {problems[0]}")
    given = filters.cleaned_data
    return Scope(actor.account, given["since"], given["until"], given["agent"]), given


def _render(
    request: HttpRequest, scope: Scope, noun: str, how: list[str], found: QuerySet[Any], rows_of: Any
) -> HttpResponse:
    """Render a page of `found`.

    `how` holds the phrases that describe the filters, and `rows_of` makes the rows' contexts.
    """
    start = whole_number(request, "start") or 0
    counted = found.values("pk")[: MOST_LISTED + 1].count()
    count = min(counted, MOST_LISTED)
    rows = rows_of(list(found.order_by("-pk")[:count][start : start + _ROWS_A_PAGE]))
    shown = {"scope": scope, "noun": noun, "how": ", ".join(filter(None, how)), "count": count, "rows": rows}
    shown |= {"more": counted > count, "sums": _sums(found) if found.model is Task and counted == count else None}
    return render(request, "debug/overview_list.html", shown | pager(start, _ROWS_A_PAGE, count))


def _sums(tasks: QuerySet[Task]) -> dict[str, Any]:
    found = conversation.of_each(list(tasks.only("conversation_key", "team", "origin", "tokens", "cost_text")))
    used = [(each.metered.tokens, each.metered.cost_text) for each in found.values()]
    costs = [Decimal(cost) for _, cost in used if cost]
    return {"tokens": sum(tokens for tokens, _ in used), "cost": sum(costs) if costs else None}


def _calls(found: list[Any]) -> list[dict[str, Any]]:
    titles = titles_of([call.task for call in found])
    return [_call(call) | {"task": call.task, "title": titles[call.task_id]} for call in found]


def _writes(found: list[Any]) -> list[dict[str, Any]]:
    titles = titles_of([operation.task for operation in found])
    return [_write(operation) | {"task": operation.task, "title": titles[operation.task_id]} for operation in found]


def _call(call: Any) -> dict[str, Any]:
    result, number = result_of(call), call.round.number
    return {
        "place": f"?at=round-{number}#call-{number}-{call.position + 1}",
        "what": excerpt(f"{call.tool} {call.arguments or ''}", 200),
        "state": result.outcome if result else None,
        "remark": result.code if result else None,
    }


def _write(operation: Any) -> dict[str, Any]:
    what = excerpt(operation.summary, 200) or operation.tool
    return {"operation": operation, "what": what, "state": operation.state, "remark": DECISIONS[operation.decision]}
