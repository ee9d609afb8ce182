"""The task page, and the poll that keeps it current."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.guard import page
from console.pages.tasks.task_page import TaskPage, version_of
from loops import masks
from loops.actions import access
from loops.actions.reveal import shown_to
from loops.models import Actor, Right, Task


@page(Right.READ)
def show(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    return render(request, "tasks/task.html", context_for(request, actor, access.find_task(actor, task_id)))


@page(Right.READ)
def live(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = access.find_task(actor, task_id)
    if request.GET.get("seen") == version_of(task):
        return HttpResponse(status=204)
    return render(request, "tasks/_transcript.html", context_for(request, actor, task))


@page(Right.READ, methods=("POST",))
def revealed(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = access.find_task(actor, task_id)
    with shown_to(actor, task, reveal=True):
        return render(request, "tasks/task.html", context_for(request, actor, task, is_revealed=True))


@masks.showing()
def context_for(request: HttpRequest, actor: Actor, task: Task, *, is_revealed: bool = False) -> dict[str, Any]:
    task_page = TaskPage(task, actor.account, request.GET, is_revealed=is_revealed)
    return {"task_page": task_page, "task": task, "revealed": task_page.is_revealed}
