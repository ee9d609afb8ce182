"""The auditor's tabs for the raw log, and for who held which role."""

from datetime import datetime
from itertools import chain
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from console.pages.audit import forms
from console.pages.audit.frame import PAGE_SIZE, tab
from console.pages.guard import page
from loops.audit import extracts, people
from loops.audit.models import Entry
from loops.audit.wording import KINDS
from loops.models import Actor, Operation, Right


@page(Right.AUDIT)
def raw_log(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = forms.EntryFilters(request.GET)
    entries = _newest_entries(**form.cleaned_data) if form.is_valid() else []
    older = entries[PAGE_SIZE - 1].number if len(entries) > PAGE_SIZE else None
    rows = [(entry, people.changes_in(entry)) for entry in entries[:PAGE_SIZE]]
    return tab(request, "log", {"entries": entries[:PAGE_SIZE], "rows": rows, "older": older}, form)


@page(Right.AUDIT)
def roles(request: HttpRequest, actor: Actor) -> HttpResponse:
    form = forms.Day(request.GET)
    day = timezone.now().date()
    if form.is_valid() and form.cleaned_data["on"]:
        day = form.cleaned_data["on"]
    start, end = forms.midnight(day), forms.midnight(day, 1)
    assert start and end
    shown = {"day": day, "held": people.held_between(start, end), "handed": people.handed_out_before(end)}
    return tab(request, "roles", shown | {"unreadable": people.unreadable()}, form)


def _newest_entries(kind: str, account: str, **filters: Any) -> list[Entry]:
    """Return a page of entries, and one more if there are more.

    Each kind is read from its own stretch of the index, so that a rare kind is as quick as a common one.
    """
    entries = _entries(**filters)
    kinds = [each for each in ("decision", *KINDS) if each.startswith(kind)]
    if account:
        entries = entries.filter(people.is_about(account))
        kinds = [each for each in kinds if each.startswith(people.ABOUT_AN_ACCOUNT)]
    if (kind or account) and filters["task"]:
        entries = entries.filter(kind__in=kinds)
    elif kind or account:
        of_each = (entries.filter(kind=each).values_list("number", flat=True)[: PAGE_SIZE + 1] for each in kinds)
        entries = Entry.objects.filter(pk__in=list(chain(*of_each))).order_by("-number")
    return list(entries[: PAGE_SIZE + 1])


def _entries(
    since: datetime | None, until: datetime | None, actor: str, task: str, before: int | None
) -> QuerySet[Entry]:
    numbers = extracts.span(since, until, 2**62 if before is None else before - 1)
    wanted = {"actor": actor, "task": task.lower()}
    if wanted["task"].startswith("op_"):
        # Entries are indexed by task, not by operation. If the operation's record is gone, all are searched.
        of_task = Operation.objects.filter(pk=wanted["task"]).values_list("task", flat=True).first()
        wanted |= {"operation": wanted["task"], "task": of_task or ""}
    entries = Entry.objects.filter(**{name: value for name, value in wanted.items() if value})
    if since or until or before is not None:
        entries = entries.filter(number__gte=numbers.start, number__lt=numbers.stop)
    return entries.order_by("-number")
