"""Export or erase a task, or all of a reference. The page itself shows no content."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.audit.downloads import download
from console.pages.guard import page
from loops.actions import privacy as actions
from loops.actions.errors import Conflict, Invalid, NotFound
from loops.core import jsontext
from loops.core.digests import digest
from loops.models import Actor, Right, Task

_MOST_LISTED = 200


@page(Right.MANAGE, methods=["GET", "POST"])
def privacy(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    task_id, reference = request.GET.get("task", "").strip(), request.GET.get("reference", "")
    if request.method == "POST":
        tasks = actions.find(actor, task_id=task_id, reference=reference)
        if request.POST.get("action") == "export":
            return download("tasks.json", "application/json", _json(actions.export(actor, tasks)))
        return _erase(request, actor, tasks, task_id)
    shown: dict[str, Any] = {"task_id": task_id, "reference": reference, "retention": settings.RETENTION_DAYS}
    try:
        tasks = actions.find(actor, task_id=task_id, reference=reference) if task_id or reference else []
    except NotFound as absent:
        return render(request, "accounts/privacy.html", shown | {"absent": absent.detail}, status=404)
    shown |= {
        "tasks": tasks[:_MOST_LISTED],
        "found": len(tasks),
        "erasable": sum(not task.erased_at for task in tasks),
        "under_way": [task for task in tasks if task.is_under_way],
        "listed": _listed(tasks),
    }
    return render(request, "accounts/privacy.html", shown)


def _erase(request: HttpRequest, actor: Actor, tasks: Sequence[Task], task_id: str) -> HttpResponse:
    if request.POST.get("confirm", "").strip().lower() != "erase":
        raise Invalid("Nothing was erased. Type the word “erase” to confirm.")
    if request.POST.get("listed") != _listed(tasks):
        raise Conflict("These are no longer the tasks that you were shown. Go back, and look at the list again.")
    count, files_are_clean = actions.erase(actor, [task.pk for task in tasks])
    messages.success(request, f"Erased the content of {count} task{'s' * (count != 1)}.")
    if not files_are_clean:
        messages.warning(request, "The database's file could not be rewritten yet. A worker will do it when it can.")
    return redirect(reverse("privacy", query={"task": task_id} if task_id else None))


def _listed(tasks: Sequence[Task]) -> str:
    return digest([task.pk for task in tasks])


def _json(documents: Iterable[dict[str, Any]]) -> Iterator[str]:
    yield '{"tasks": [\n'
    for position, document in enumerate(documents):
        yield ",\n" * bool(position) + jsontext.dumps(document, indent=2)
    yield "\n]}\n"
