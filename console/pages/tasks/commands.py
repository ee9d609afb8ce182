"""The views to which the task page's forms are posted. Each leads back to the task, and says so if it was refused."""

from collections.abc import Callable
from functools import partial

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.approvals.deciding import approve_as_posted, reject_as_posted
from console.pages.guard import page
from console.pages.posted import as_typed
from console.pages.tasks.detail import context_for
from console.pages.tasks.pictures import uploaded
from loops import conversation, masks
from loops.actions import access, tasks
from loops.actions.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, TooMany
from loops.core.digests import digest
from loops.models import Actor, Right

POST = ("POST",)


@page(Right.START, POST)
def follow_up(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    content = as_typed(request.POST.get("content", ""))
    role = request.POST.get("role", "user")
    if_busy = request.POST.get("if_busy", "queue")
    key = None
    if request.POST.get("key"):
        # The same form sent twice is one message. Changed and sent again, it is another.
        names = [file.name for file in request.FILES.getlist("attachments")]
        key = digest([request.POST["key"], content, role, if_busy, names])
    act = partial(
        tasks.follow_up,
        actor,
        task_id,
        content,
        role=role,
        if_busy=if_busy,
        attachments=uploaded(request),
        idempotency_key=key,
    )
    return _attempt(request, actor, task_id, act, "end", typed=content)


@page(Right.START, POST)
def cancel(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    return _attempt(request, actor, task_id, partial(tasks.cancel, actor, task_id), "end")


@page(Right.START, POST)
def retry(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    return _attempt(request, actor, task_id, partial(tasks.retry, actor, task_id), "end")


@page(Right.DECIDE, POST)
def approve(request: HttpRequest, actor: Actor, task_id: str, operation_id: str) -> HttpResponse:
    _require_operation_of_task(actor, task_id, operation_id)
    act = partial(approve_as_posted, request, actor, operation_id)
    return _attempt(request, actor, task_id, act, anchor=operation_id)


@page(Right.DECIDE, POST)
def reject(request: HttpRequest, actor: Actor, task_id: str, operation_id: str) -> HttpResponse:
    _require_operation_of_task(actor, task_id, operation_id)
    reason = as_typed(request.POST.get("reason", ""))
    act = partial(reject_as_posted, request, actor, operation_id, reason)
    return _attempt(request, actor, task_id, act, anchor=operation_id, typed=reason)


def _require_operation_of_task(actor: Actor, task_id: str, operation_id: str) -> None:
    if access.find_operation(actor, operation_id).task_id != task_id:
        raise NotFound("This task has no such operation.")


def _attempt(
    request: HttpRequest, actor: Actor, task_id: str, act: Callable[[], object], anchor: str, typed: str = ""
) -> HttpResponse:
    """Run an action, and go back to `anchor` on the task's page.

    If it is refused, say why and keep what was `typed`.
    """
    try:
        act()
    except (Conflict, Forbidden, Invalid, TooLarge, TooMany) as refusal:
        if isinstance(refusal, Forbidden) and not typed.strip():
            raise
        task = access.find_task(actor, task_id)
        assert request.resolver_match
        access.record_refusal(actor, refusal, f"POST /{request.resolver_match.route}", task=task.pk)
        problem = f"Nothing was changed. {masks.mask_of(task).text(refusal.detail)}"
        if typed.strip():  # What was typed must not be lost, and is too long for a redirect to carry.
            shown = context_for(request, actor, conversation.of(task)) | {"problem": problem, "typed": typed}
            return render(request, "tasks/task.html", shown, status=refusal.status)
        messages.error(request, problem)
        return redirect("task", task_id)
    return redirect(f"{reverse('task', args=[task_id])}#{anchor}")
