"""The auditor's tabs: operations, exceptions, the raw log, and who held which role."""

from datetime import datetime
from itertools import chain
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.utils import timezone

from console.pages import spelling
from console.pages.accounts.forms import refusals_in
from console.pages.audit import forms
from console.pages.guard import is_htmx, page
from loops.actions import auditing
from loops.audit import extracts, people
from loops.audit import history as operations
from loops.audit.models import Entry, Head, Verification
from loops.audit.wording import KINDS
from loops.core.vocabulary import State
from loops.insight.models import Change
from loops.models import Account, Actor, Operation, Right, Verdict
from loops.runner import agent_registry

PAGE_SIZE = 25
_LONGEST_SUMMARY = 300


@page(Right.AUDIT)
def history(request: HttpRequest, actor: Actor, exceptions: bool = False) -> HttpResponse:
    form = forms.OperationFilters(request.GET)
    found = operations.Selection(Operation.objects.none())
    if form.is_valid():
        with refusals_in(form):
            found = auditing.find_operations(actor, **form.cleaned_data, exceptions=exceptions)
    shown: dict[str, Any] = {"exceptions": exceptions}
    if "count" in request.GET or not found.is_slow_to_count:  # Or else the page asks for them once it is shown.
        shown |= _totals(operations.totals(found.operations))
    if is_htmx(request):
        return render(request, "audit/totals.html", shown)
    cursor = request.GET.get("before", "")
    before = Operation.objects.filter(pk=cursor).first() if cursor.isidentifier() else None
    is_empty = "totals" in shown and not shown["totals"].operations
    rows = [] if is_empty else operations.newest(found.operations, PAGE_SIZE + 1, before)
    shown |= {
        "rows": [_row(operation) for operation in rows[:PAGE_SIZE]],
        "older": rows[PAGE_SIZE - 1].pk if len(rows) > PAGE_SIZE else None,
        "agents": list(agent_registry.agents()),
        "suggestions": {"groups": spelling.groups(), "allowances": spelling.allowances()},
        "behind": bool(request.GET.get("q")) and Change.objects.exists(),
        "tool_names": sorted({*_served_writes(), *(name for name, _ in shown.get("tools", []))}),
    }
    return _tab(request, "history", form, shown)


@page(Right.AUDIT)
def raw_log(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = forms.EntryFilters(request.GET)
    entries = _newest_entries(**form.cleaned_data) if form.is_valid() else []
    older = entries[PAGE_SIZE - 1].number if len(entries) > PAGE_SIZE else None
    return _tab(request, "log", form, {"entries": entries[:PAGE_SIZE], "older": older})


@page(Right.AUDIT)
def roles(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = forms.Day(request.GET)
    day = (form.is_valid() and form.cleaned_data["on"]) or timezone.now().date()
    start, end = forms.midnight(day), forms.midnight(day, 1)
    assert start and end
    shown = {"day": day, "held": people.held_between(start, end), "handed": people.handed_out_before(end)}
    return _tab(request, "roles", form, shown | {"unreadable": people.unreadable()})


@page(Right.AUDIT, methods=["POST"])
def verify_now(request: HttpRequest, actor: Actor) -> HttpResponse:
    auditing.verify(actor)
    back = request.POST.get("next", "")
    return redirect(back if back.startswith(reverse("audit")) and back.isprintable() else "audit")


def _tab(request: HttpRequest, name: str, form: forms.Filters, shown: dict[str, Any]) -> HttpResponse:
    verification, passed_since = Verification.standing()
    length = Head.objects.values_list("length", flat=True).first() or 0
    shown |= {
        "form": form,
        "in_sight": [field for field in form.visible_fields() if field.name not in form.folded],
        "folded": [form[name] for name in form.folded],
        "folded_in_use": sum(bool(request.GET.get(name)) for name in form.folded),
        "filtered": any(request.GET.get(field) for field in form.fields),
        "accounts": Account.objects.order_by("username").values_list("username", flat=True),
        "verification": verification,
        "passed_since": passed_since,
        "unverified": length - verification.length if verification else length,
        "scheduled": bool(settings.CHECKPOINT_FOLDER),
    }
    return render(request, f"audit/{name}.html", shown, status=422 if form.errors else 200)


def _served_writes() -> list[str]:
    tools = (tool for agent in agent_registry.agents().values() for tool in agent.tools.values())
    return [tool.name for tool in tools if tool.kind == "write"]


def _totals(totals: operations.Totals) -> dict[str, Any]:
    return {
        "totals": totals,
        "states": [(state.value, totals.states[state]) for state in State if totals.states[state]],
        "flags": [(flag, label, totals.flags[flag]) for flag, label in operations.FLAGS.items() if totals.flags[flag]],
        "tools": totals.tools.most_common(),
    }


def _row(operation: Operation) -> dict[str, Any]:
    summary = operation.summary
    decided = (decision for decision in operation.decisions.all() if decision.verdict != Verdict.COMMENT)
    deciders = ("the policy" if d.verdict == Verdict.POLICY else str(d.account) for d in decided)
    return {
        "operation": operation,
        "summary": summary if len(summary) <= _LONGEST_SUMMARY else f"{summary[:_LONGEST_SUMMARY]}…",
        "deciders": ", ".join(dict.fromkeys(deciders)),
        "flags": [(flag, operations.FLAGS[flag]) for flag in operations.flags_of(operation)],
    }


def _newest_entries(kind: str, **filters: Any) -> list[Entry]:
    """One more than a page. Each kind is read from its own stretch of the index, so a rare one is as quick as any."""
    entries = _entries(**filters)
    kinds = [each for each in ("decision", *KINDS) if each.startswith(kind)]
    if kind and filters["task"]:
        entries = entries.filter(kind__in=kinds)
    elif kind:
        of_each = (entries.filter(kind=each).values_list("number", flat=True)[: PAGE_SIZE + 1] for each in kinds)
        entries = Entry.objects.filter(pk__in=list(chain(*of_each))).order_by("-number")
    return list(entries[: PAGE_SIZE + 1])


def _entries(
    since: datetime | None, until: datetime | None, actor: str, task: str, before: int | None
) -> QuerySet[Entry]:
    numbers = extracts.span(since, until, 2**62 if before is None else before - 1)
    wanted = {"actor": actor, "task": task.lower()}
    if wanted["task"].startswith("op_"):  # Only its task is indexed. A record that is gone is looked for everywhere.
        of_task = Operation.objects.filter(pk=wanted["task"]).values_list("task", flat=True).first()
        wanted |= {"operation": wanted["task"], "task": of_task or ""}
    entries = Entry.objects.filter(**{name: value for name, value in wanted.items() if value})
    if since or until or before is not None:
        entries = entries.filter(number__gte=numbers.start, number__lt=numbers.stop)
    return entries.order_by("-number")
