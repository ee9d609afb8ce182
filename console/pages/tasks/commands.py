"""The task page's forms. Each ends on the task, with a word on top if it could not be done."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.guard import page
from console.pages.tasks.detail import context_for
from console.pages.tasks.pictures import uploaded
from console.pages.tasks.start import as_typed
from loops import masks
from loops.actions import access, decisions, tasks
from loops.actions.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, TooMany
from loops.core.digests import digest
from loops.models import Actor, Right

POST = ("POST",)


@page(Right.START, POST)
def follow_up(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    content = as_typed(request.POST.get("content", ""))
    role, if_busy = request.POST.get("role", "user"), request.POST.get("if_busy", "queue")
    # The same form sent twice is one message. Changed and sent again, it is another.
    names = [file.name for file in request.FILES.getlist("attachments")]
    key = digest([request.POST["key"], content, role, if_busy, names]) if request.POST.get("key") else None
    options: dict[str, Any] = {
        "role": role,
        "if_busy": if_busy,
        "attachments": uploaded(request),
        "idempotency_key": key,
    }
    return _attempt(
        request, actor, task_id, partial(tasks.follow_up, actor, task_id, content, **options), "end", content
    )


@page(Right.START, POST)
def cancel(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    return _attempt(request, actor, task_id, partial(tasks.cancel, actor, task_id), "end")


@page(Right.START, POST)
def retry(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    return _attempt(request, actor, task_id, partial(tasks.retry, actor, task_id), "end")


@page(Right.DECIDE, POST)
def approve(request: HttpRequest, actor: Actor, task_id: str, operation_id: str) -> HttpResponse:
    anchor = _anchor_of(actor, task_id, operation_id)
    deed = partial(
        decisions.approve, actor, operation_id, request.POST.get("digest", ""), seen=request.POST.get("seen")
    )
    return _attempt(request, actor, task_id, deed, anchor)


@page(Right.DECIDE, POST)
def reject(request: HttpRequest, actor: Actor, task_id: str, operation_id: str) -> HttpResponse:
    anchor, reason = _anchor_of(actor, task_id, operation_id), as_typed(request.POST.get("reason", ""))
    deed = partial(decisions.reject, actor, operation_id, request.POST.get("digest", ""), reason)
    return _attempt(request, actor, task_id, deed, anchor, reason)


def _anchor_of(actor: Actor, task_id: str, operation_id: str) -> str:
    if access.find_operation(actor, operation_id).task_id != task_id:
        raise NotFound("This task has no such operation.")
    return operation_id


def _attempt(
    request: HttpRequest, actor: Actor, task_id: str, deed: Callable[[], object], anchor: str, typed: str = ""
) -> HttpResponse:
    try:
        deed()
    except (Conflict, Forbidden, Invalid, TooLarge, TooMany) as refusal:
        if isinstance(refusal, Forbidden) and not typed.strip():
            raise
        task = access.find_task(actor, task_id)
        assert request.resolver_match
        access.record_refusal(actor, refusal, f"POST /{request.resolver_match.route}", task=task.pk)
        problem = f"Nothing was changed. {masks.mask_of(task).text(refusal.detail)}"
        if typed.strip():  # What was typed must not be lost, and is too long for a redirect to carry.
            shown = context_for(request, actor, task) | {"problem": problem, "typed": typed}
            return render(request, "tasks/task.html", shown, status=refusal.status)
        messages.error(request, problem)
        return redirect("task", task_id)
    return redirect(f"{reverse('task', args=[task_id])}#{anchor}")
