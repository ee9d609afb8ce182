"""Webhooks and notifications, for admins: ids and outcomes, since an admin may not read tasks."""

from typing import Any

from django.conf import settings
from django.contrib import messages
from django.db.models import Count, Max, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize

from console.pages.guard import page
from loops.actions import deliveries
from loops.models import Actor, Right
from loops.outbox.deliveries import KEPT_FOR, MAX_ATTEMPTS
from loops.outbox.models import IN_TROUBLE, Delivery, Progress

PAGE_SIZE = 50


@page(Right.MANAGE)
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    only_problems = request.GET.get("show") == "problems"
    before = request.GET.get("before", "")
    found = Delivery.objects.filter(IN_TROUBLE if only_problems else Q()).order_by("-id")
    if before.isdecimal() and len(before) < 19:
        found = found.filter(pk__lt=int(before))
    rows = list(found.annotate(may_retry=IN_TROUBLE)[: PAGE_SIZE + 1])
    shown = {
        "addresses": _addresses(),
        "deliveries": rows[:PAGE_SIZE],
        "older": rows[PAGE_SIZE - 1].pk if len(rows) > PAGE_SIZE else None,
        "only_problems": only_problems,
        "problems": Delivery.objects.filter(IN_TROUBLE).count(),
        "max_attempts": MAX_ATTEMPTS,
        "kept_days": KEPT_FOR.days,
    }
    return render(request, "deliveries/index.html", shown)


@page(Right.MANAGE, methods=["POST"])
def retry(request: HttpRequest, actor: Actor, delivery_id: int | None = None) -> HttpResponse:
    if count := deliveries.retry(actor, delivery_id):
        messages.success(request, f"Trying {count} deliver{pluralize(count, 'y,ies')} again now.")
    else:
        messages.info(request, "Nothing is left to retry.")
    return redirect("deliveries")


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
