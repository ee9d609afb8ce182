"""The admins' view of the installation, and the switch that pauses writes."""

from django.conf import settings
from django.contrib import messages
from django.db import connection
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.guard import page
from console.pages.system.status import SystemStatus
from loops.actions import switch
from loops.actions.errors import Conflict
from loops.core.digests import digest
from loops.models import Actor, Right, TeamUsage
from loops.runner import outages
from loops.runner.scheduling import broker


@page(Right.MANAGE)
def system(request: HttpRequest, actor: Actor) -> HttpResponse:
    approved = switch.approved_writes()
    shown = {
        "shows_switch": True,
        "approved": approved,
        "counted": digest(approved),
        "database_problem": outages.problem(),
        "status": SystemStatus(),
        "database": connection.display_name,
        "uses_redis": bool(settings.REDIS_URL),
        "broker_problem": broker.problem(),
        "has_metrics": bool(settings.METRICS_TOKEN),
        "storage_limit": settings.TEAM_STORED_BYTES,
        "usage": TeamUsage.objects.filter(stored_bytes__gt=0).order_by("-stored_bytes"),
    }
    return render(request, "system/system.html", shown)


@page(Right.MANAGE, methods=["POST"])
def set_switch(request: HttpRequest, actor: Actor, paused: bool) -> HttpResponse:
    try:
        changed = switch.set_paused(actor, paused, counted=request.POST.get("counted"))
    except Conflict as conflict:
        messages.warning(request, conflict.detail)
        return redirect("system")
    if changed:
        messages.success(request, "You paused all writes." if paused else "You resumed writes.")
    else:
        messages.info(request, f"Writes were already {'paused' if paused else 'running'}.")
    return redirect("system")
