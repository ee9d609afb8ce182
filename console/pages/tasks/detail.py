"""The task page, and the poll that keeps it current.

The id of any task of a conversation opens the page of the whole conversation. `task_alone` shows one task by itself.
"""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from console.pages.guard import page
from console.pages.tasks import gate
from console.pages.tasks.task_page import TaskPage, version_of
from loops import conversation, masks
from loops.actions import access
from loops.actions.reveal import shown_to
from loops.conversation import Conversation
from loops.models import Actor, Right, Task


@page(Right.READ)
def show(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = access.find_task(actor, task_id)
    whole = conversation.of(task)
    if address := gate.address_of_place(whole, task, request.GET):
        return redirect(address)
    return render(request, "tasks/task.html", context_for(request, actor, whole))


@page(Right.READ)
def alone(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    only = Conversation([access.find_task(actor, task_id)])
    return render(request, "tasks/task.html", context_for(request, actor, only, is_alone=True))


@page(Right.READ)
def live(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    shown, is_alone = _asked_for(request, access.find_task(actor, task_id))
    if request.GET.get("seen") == version_of(shown):
        return HttpResponse(status=204)
    return render(request, "tasks/_transcript.html", context_for(request, actor, shown, is_alone=is_alone))


@page(Right.READ, methods=("POST",))
def revealed(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    shown, is_alone = _asked_for(request, access.find_task(actor, task_id))
    with shown_to(actor, *shown.told_by, reveal=True):
        context = context_for(request, actor, shown, is_alone=is_alone, is_revealed=True)
        return render(request, "tasks/task.html", context)


def _asked_for(request: HttpRequest, task: Task) -> tuple[Conversation, bool]:
    is_alone = "alone" in request.GET
    return Conversation([task]) if is_alone else conversation.of(task), is_alone


@masks.showing()
def context_for(
    request: HttpRequest, actor: Actor, shown: Conversation, *, is_alone: bool = False, is_revealed: bool = False
) -> dict[str, Any]:
    """`task` is the task whose transcript is shown, and `lead` the one that has the status. They are often the same."""
    task_page = TaskPage(shown, actor.account, request.GET, is_alone=is_alone, is_revealed=is_revealed)
    revealed_ids = task_page.revealable if is_revealed else []
    return {"task_page": task_page, "task": shown.fullest, "lead": shown.lead, "revealed": revealed_ids}
