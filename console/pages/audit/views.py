"""The auditor's lists of operations: all of them, the exceptions, or a sample."""

import secrets
from typing import Any, NamedTuple

from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages import spelling
from console.pages.accounts.forms import refusals_in
from console.pages.audit import forms
from console.pages.audit.frame import PAGE_SIZE, tab
from console.pages.guard import is_htmx, page
from loops.actions import auditing, statements
from loops.audit import history as operations
from loops.audit import sums
from loops.core import money
from loops.core.state_names import name_of_state
from loops.core.vocabulary import State
from loops.insight.models import Change
from loops.models import Actor, Operation, Right, Verdict
from loops.runner import agent_registry

_LONGEST_SUMMARY = 300


class Figure(NamedTuple):
    label: str
    value: str
    link: str  # To the list of exactly the operations that it counts.


@page(Right.AUDIT)
def history(request: HttpRequest, actor: Actor, exceptions: bool = False) -> HttpResponse:
    form = forms.OperationFilters(request.GET)
    found = auditing.Found(operations.Selection(Operation.objects.none()))
    if form.is_valid():
        if form.cleaned_data["sample"] and not form.cleaned_data["seed"]:
            return redirect(request.path + _with(request.GET, seed=[secrets.token_hex(4)]))
        with refusals_in(form):
            found = auditing.find_operations(actor, **form.cleaned_data, exceptions=exceptions)
    selection = found.selection
    is_sample = found.population is not None
    shown: dict[str, Any] = {"exceptions": exceptions, "is_sample": is_sample, "population": found.population}
    # Totals that are slow to count are left out at first. The page asks for them with `count` once it is shown.
    if "count" in request.GET or not selection.is_slow_to_count:
        shown |= _totals(selection, request.GET)
    if is_htmx(request):
        return render(request, "audit/totals.html", shown)
    cursor = request.GET.get("before", "")
    before = Operation.objects.filter(pk=cursor).first() if cursor.isidentifier() else None
    size = form.cleaned_data["sample"] if is_sample else PAGE_SIZE
    is_empty = "totals" in shown and not shown["totals"].operations
    rows = [] if is_empty else operations.newest(selection.operations, size + 1, before)
    remarks = found.named.remarks if found.named else {}
    shown |= {
        "rows": [_row(operation, remarks.get(operation.task_id, "")) for operation in rows[:size]],
        "has_amounts": any(operation.amount for operation in rows[:size]),
        "older": rows[size - 1].pk if len(rows) > size else None,
        "agents": list(agent_registry.agents()),
        "suggestions": {"groups": spelling.groups(), "allowances": spelling.allowances()},
        "behind": bool(request.GET.get("q")) and Change.objects.exists(),
        "tool_names": sorted({*statements.served_writes(), *(figure.label for figure in shown.get("tools", []))}),
    }
    return tab(request, "history", shown, form)


@page(Right.AUDIT, methods=["POST"])
def verify_now(request: HttpRequest, actor: Actor) -> HttpResponse:
    auditing.verify(actor)
    back = request.POST.get("next", "")
    return redirect(back if back.startswith(reverse("audit")) and back.isprintable() else "audit")


def _totals(selection: operations.Selection, query: QueryDict) -> dict[str, Any]:
    totals = operations.totals(selection.operations)
    chosen = [flag for flag in query.getlist("flag") if flag]
    return {
        "totals": totals,
        "sent": [_sent(currency, parts, query) for currency, parts in sums.sent(selection.operations).items()],
        "states": [
            Figure(name_of_state(state), f"{totals.states[state]:,}", _with(query, state=[state]))
            for state in State
            if totals.states[state]
        ],
        "tools": [Figure(tool, f"{count:,}", _with(query, tool=[tool])) for tool, count in totals.tools.most_common()],
        "flags": [
            Figure(label, f"{totals.flags[flag]:,}", _with(query, flag=sorted({*chosen, flag})))
            for flag, label in operations.FLAGS.items()
            if totals.flags[flag]
        ],
    }


def _sent(currency: str, parts: list[sums.Sent], query: QueryDict) -> tuple[str, str, list[Figure]]:
    figures = []
    for part in parts:
        link = _with(query, currency=[currency], state=[part.state])
        figures.append(Figure(name_of_state(part.state), money.in_words(part.amount, currency), link))
    return currency, money.in_words(sums.total(parts), currency), figures


def _with(query: QueryDict, **filters: list[str]) -> str:
    """The query of this list's first page, with some filters set."""
    changed = query.copy()
    for name, values in {**filters, "before": [], "count": []}.items():
        changed.setlist(name, values)
    return f"?{changed.urlencode()}"


def _row(operation: Operation, remark: str) -> dict[str, Any]:
    summary = operation.summary
    # Policy has not decided a write that it first approved and then handed to people.
    left_out = {Verdict.COMMENT} if operation.by_policy else {Verdict.COMMENT, Verdict.POLICY}
    decided = (decision for decision in operation.decisions.all() if decision.verdict not in left_out)
    deciders = ("the policy" if d.verdict == Verdict.POLICY else str(d.account) for d in decided)
    return {
        "operation": operation,
        "summary": summary if len(summary) <= _LONGEST_SUMMARY else f"{summary[:_LONGEST_SUMMARY]}…",
        "remark": remark,
        "deciders": ", ".join(dict.fromkeys(deciders)),
        "flags": [(flag, operations.FLAGS[flag]) for flag in operations.flags_of(operation)],
    }
