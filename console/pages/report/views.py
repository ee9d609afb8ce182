"""The inbox's report, for whoever answers for the queue, and the lists that its figures open."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.approvals import queues
from console.pages.approvals.evidence import summary_of
from console.pages.approvals.inbox import Inbox, InboxQuery
from console.pages.frame import Frame
from console.pages.guard import page
from console.pages.report import figures, forms
from loops.actions import access
from loops.insight.models import Wait
from loops.insight.stats import waits
from loops.models import Actor, Right

PAGE_SIZE = 50
_TITLES = {
    "decided": "Decisions",
    "approved": "Approvals",
    "rejected": "Rejections",
    "sent_back": "Requests sent back",
    "expired": "Requests that expired",
    "slow": "Decisions after more than an hour",
}
_SPLIT_BY = {"hour": "asked in the hour from", "tool": "tool", "group": "asked of", "person": "by"}


@page(Right.READ)
def report(request: HttpRequest, actor: Actor) -> HttpResponse:
    account, days = actor.account, forms.Days(request.GET)
    inbox = Inbox(account, InboxQuery("report", queues.Filters()))
    frame = Frame(account, request.path)
    frame.waiting = inbox.counts["waiting"]  # The header shows the same count as the tab.
    shown = {"inbox": inbox, "frame": frame, "days": days, "ages": figures.waiting_by_age(account)}
    if days.is_valid():
        shown["decisions"] = figures.Decisions(waits.Period(account, **days.cleaned_data))
    return render(request, "report/report.html", shown, status=400 if days.errors else 200)


@page(Right.READ)
def waiting(request: HttpRequest, actor: Actor) -> HttpResponse:
    asked = forms.WhichWaiting.read(request.GET)
    made = figures.Made.between(asked["after"], asked["up_to"])
    found = queues.pending(actor.account).filter(made.condition)
    listed = _page_of(found.select_related("task").order_by("created_at", "id"), asked["page"])
    shown = {"title": "Requests that wait", "count": found.count(), "made": made}
    rows = [{"operation": operation, "task": operation.task, "summary": summary_of(operation)} for operation in listed]
    return _list(request, "report/waiting.html", shown, rows, asked["page"])


@page(Right.READ)
def decisions(request: HttpRequest, actor: Actor) -> HttpResponse:
    asked = forms.WhichWaits.read(request.GET)
    period = waits.Period(actor.account, asked["since"], asked["until"])
    found = period.waits().filter(waits.COUNTS[asked["count"]])
    shown: dict[str, Any] = {"title": _TITLES[asked["count"]], "period": period}
    if split := asked["by"]:
        if split == "person":
            access.require(actor, Right.AUDIT)
        found = found.filter(**{split: asked["key"]})
        shown["narrowed"] = f"{_SPLIT_BY[split]} {figures.label_of(split, asked['key'])}"
    measured = waits.measure(found)
    shown["count"] = measured["count"]
    shown |= {name: figures.wait_in_words(measured[name]) for name in ("median", "mean", "longest")}
    # The page's keys are found first, so that the database sorts narrow rows and joins only those that are shown.
    keys = _page_of(found.order_by("-seconds", "pk").values_list("pk", flat=True), asked["page"])
    listed = Wait.objects.filter(pk__in=keys).select_related("operation__task").order_by("-seconds", "pk")
    rows = [
        {
            "operation": wait.operation,
            "task": wait.operation.task,
            "summary": summary_of(wait.operation),
            "wait": wait,
            "waited": figures.wait_in_words(wait.seconds),
        }
        for wait in listed
    ]
    return _list(request, "report/decisions.html", shown, rows, asked["page"])


def _page_of(found: QuerySet[Any, Any], number: int) -> list[Any]:
    return list(found[(number - 1) * PAGE_SIZE : number * PAGE_SIZE])


def _list(
    request: HttpRequest, template: str, shown: dict[str, Any], rows: list[dict[str, Any]], number: int
) -> HttpResponse:
    has_more = number * PAGE_SIZE < shown["count"] and number < forms.LAST_PAGE
    pager = {"previous": number - 1, "next": number + 1 if has_more else None}
    return render(request, template, shown | pager | {"hits": rows})
