"""Export or erase a task, or all of a reference. The page itself shows no content."""

from collections.abc import Iterable, Iterator
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.urls import reverse

from console.pages.audit.downloads import download
from console.pages.guard import page
from loops.actions import privacy as actions
from loops.actions.errors import Conflict, Invalid, NotFound
from loops.core import jsontext
from loops.core.digests import digest
from loops.erasure import files
from loops.models import Actor, Right

_MOST_LISTED = 200


@page(Right.MANAGE, methods=["GET", "POST"])
def privacy(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    task_id = request.GET.get("task", "").strip()
    reference = "" if task_id else request.GET.get("reference", "")
    if request.method == "POST":
        if request.POST.get("action") == "export":
            tasks = actions.find(actor, task_id=task_id, reference=reference)
            return download("tasks.json", "application/json", _json(actions.export(actor, tasks)))
        return _erase(request, actor, task_id, reference)
    shown: dict[str, Any] = {
        "task_id": task_id,
        "reference": reference,
        "retention": settings.RETENTION_DAYS,
        "is_clearing": files.what_stays() == files.NOT_YET,
    }
    if not (task_id or reference):
        return render(request, "accounts/privacy.html", shown)
    try:
        plan = actions.plan_erasure(actor, task_id=task_id, reference=reference)
    except NotFound as absent:
        return render(request, "accounts/privacy.html", shown | {"absent": absent.detail}, status=404)
    erasable = sum(not task.erased_at for task in plan.tasks)
    shown |= {
        "plan": plan,
        "tasks": plan.tasks[:_MOST_LISTED],
        "branches": plan.branches[:_MOST_LISTED],
        "erasable": erasable,
        "has_content": erasable or plan.branches or plan.sharing or not plan.tasks,
        "listed": _listed(plan),
    }
    return render(request, "accounts/privacy.html", shown)


def _erase(request: HttpRequest, actor: Actor, task_id: str, reference: str) -> HttpResponse:
    plan = actions.plan_erasure(actor, task_id=task_id, reference=reference)
    if request.POST.get("confirm", "").strip().lower() != "erase":
        raise Invalid("Nothing was erased. Type the word “erase” to confirm.")
    if request.POST.get("listed") != _listed(plan):
        raise Conflict("These are no longer the tasks that you were shown. Go back, and look at the list again.")
    ticked = [task for task in plan.branches if task.pk in request.POST.getlist("branch")]
    count, on_disk = actions.erase(actor, [task.pk for task in (*plan.tasks, *ticked)], reference)
    with_spans = bool(plan.sharing or plan.waiting_spans or not plan.tasks)
    done = f"Erased the content of {count:,} task{pluralize(count)}"
    messages.success(request, f"{done}, and the conversation's other spans." if with_spans else f"{done}.")
    if on_disk == files.ON_POSTGRESQL:
        messages.warning(request, on_disk)
    return redirect(reverse("privacy", query={"task": task_id} if task_id else None))


def _listed(plan: actions.Plan) -> str:
    """Return a digest of the tasks that the page lists, so that an admin erases only what they were shown."""
    return digest([task.pk for task in (*plan.tasks, *plan.sharing)])


def _json(documents: Iterable[dict[str, Any]]) -> Iterator[str]:
    yield '{"tasks": [\n'
    for position, document in enumerate(documents):
        separator = ",\n" if position else ""
        yield separator + jsontext.dumps(document, indent=2)
    yield "\n]}\n"
