"""Webhooks and notifications, for admins: ids and outcomes, since an admin may not read tasks."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Max, Q, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from console.pages.guard import page
from loops.actions import deliveries
from loops.models import Actor, Right
from loops.outbox.deliveries import KEPT_FOR, MAX_ATTEMPTS, to_any_of
from loops.outbox.models import IN_TROUBLE, UNDELIVERED, Delivery, Progress

PAGE_SIZE = 50


@page(Right.MANAGE)
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    only_problems = request.GET.get("show") == "problems"
    before = request.GET.get("before", "")
    found = Delivery.objects.filter(IN_TROUBLE if only_problems else Q()).order_by("-id")
    if before.isdecimal() and len(before) < 19:
        found = found.filter(pk__lt=int(before))
    rows = list(found[: PAGE_SIZE + 1])
    retryable = Delivery.objects.filter(IN_TROUBLE, to_any_of(settings.OUTBOX_ADDRESSES))
    shown = {
        "addresses": _addresses(),
        "gone": _gone_addresses(),
        "deliveries": rows[:PAGE_SIZE],
        "may_retry": set(retryable.filter(pk__in=[row.pk for row in rows]).values_list("pk", flat=True)),
        "stranded": set(_stranded().filter(pk__in=[row.pk for row in rows]).values_list("pk", flat=True)),
        "retryable": retryable.count(),
        "older": rows[PAGE_SIZE - 1].pk if len(rows) > PAGE_SIZE else None,
        "only_problems": only_problems,
        "problems": Delivery.objects.filter(IN_TROUBLE).count(),
        "max_attempts": MAX_ATTEMPTS,
        "kept_days": KEPT_FOR.days,
    }
    return render(request, "deliveries/index.html", shown)


@page(Right.MANAGE, methods=["POST"])
def retry(request: HttpRequest, actor: Actor, delivery_id: int | None = None) -> HttpResponse:
    count = deliveries.retry(actor, delivery_id)
    stranded = _stranded() if delivery_id is None else _stranded().filter(pk=delivery_id)
    if count:
        messages.success(request, f"Trying {_deliveries(count)} again now.")
    if left := stranded.count():
        messages.warning(
            request, f"{_deliveries(left)} cannot be retried, because the address is no longer configured."
        )
    elif not count:
        messages.info(request, "Nothing is left to retry.")
    return redirect("deliveries")


@page(Right.MANAGE, methods=["POST"])
def readdress(request: HttpRequest, actor: Actor) -> HttpResponse:
    channel, gone, new = (request.POST.get(name, "") for name in ("channel", "gone", "new"))
    if count := deliveries.readdress(actor, channel, gone, new):
        messages.success(request, f"Sending {_deliveries(count)} to {new}.")
    else:
        messages.info(request, "Nothing is left to send.")
    return redirect("deliveries")


def _deliveries(count: int) -> str:
    return f"{count} deliver{pluralize(count, 'y,ies')}"


def _stranded() -> QuerySet[Delivery]:
    """Select the deliveries that were not made, and whose address is no longer configured."""
    return Delivery.objects.filter(UNDELIVERED).exclude(to_any_of(settings.OUTBOX_ADDRESSES))


def _gone_addresses() -> list[dict[str, Any]]:
    tallies = _stranded().values("channel", "address").annotate(count=Count("id")).order_by("channel", "address")
    return [{**each, "replacements": deliveries.replacements(each["channel"], each["address"])} for each in tallies]


def _addresses() -> list[dict[str, Any]]:
    tallies = Delivery.objects.values("channel", "address").annotate(
        problems=Count("id", filter=IN_TROUBLE), delivered_at=Max("tried_at", filter=Q(progress=Progress.DELIVERED))
    )
    by_address = {(tally["channel"], tally["address"]): tally for tally in tallies}
    return [
        {
            "channel": each.channel,
            "address": each.name,
            "team": each.team,
            "group": each.group,
            **by_address.get((each.channel, each.name), {}),
        }
        for each in settings.OUTBOX_ADDRESSES
    ]
