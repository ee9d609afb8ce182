"""The parts of the task page that are loaded on demand, such as a long value or a round's request.

Without script, each is a page of its own. A GET gives it masked. A POST reveals hidden values, and is logged.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.guard import View, is_htmx, page
from console.pages.tasks import answers
from console.pages.tasks.exchange import load_exchange
from console.pages.tasks.timeline import timeline_of
from loops.actions import access
from loops.actions.errors import NotFound
from loops.actions.reveal import shown_to
from loops.models import Actor, Right, Task, ToolResult

# Each kind of long value: the task's rows that hold it, its column, and whether it is JSON.
_VALUES = {
    "message": ("messages", "text", False),
    "entry": ("messages", "text", True),
    "text": ("rounds", "text", False),
    "reasoning": ("rounds", "reasoning", False),
    "provider": ("rounds", "provider_calls", True),
    "arguments": ("proposals", "arguments", True),
    "result": ("results", "text", True),
    "trace": ("results", "trace", False),
}
_FOR_DEVELOPERS = ("entry", "reasoning", "trace")


def _part_of_a_task(view: Callable[..., HttpResponse]) -> View:
    @page(Right.READ, methods=("GET", "POST"))
    @wraps(view)
    def revealing_on_post(request: HttpRequest, actor: Actor, task_id: str, **route: Any) -> HttpResponse:
        task = access.find_task(actor, task_id)
        with shown_to(actor, task, reveal=request.method == "POST"):
            return view(request, actor, task, **route)

    return revealing_on_post


@_part_of_a_task
def value(request: HttpRequest, actor: Actor, task: Task, kind: str, key: int) -> HttpResponse:
    if kind == "answer":
        return _checked_answer(request, task, key)
    if kind not in _VALUES:
        raise NotFound("There is no such value.")
    if kind in _FOR_DEVELOPERS:
        access.require(actor, Right.DEBUG)
    relation, column, is_json = _VALUES[kind]
    results = ToolResult.objects.filter(proposal__task=task)  # A task has no relation of its own to these.
    rows: QuerySet = results if relation == "results" else getattr(task, relation)
    if kind == "message":
        rows = rows.exclude(role="other")
    row = rows.filter(pk=key).first()
    text = getattr(row, column, None)
    if text is None:
        raise NotFound("There is no such value.")
    shown = {"text": text, "is_json": is_json}
    return _part(request, task, kind.capitalize(), "tasks/_whole_value.html", shown)


@_part_of_a_task
def timeline(request: HttpRequest, actor: Actor, task: Task) -> HttpResponse:
    return _part(request, task, "Timeline", "tasks/_timeline.html", {"lanes": timeline_of(task)})


def _checked_answer(request: HttpRequest, task: Task, key: int) -> HttpResponse:
    answer = task.rounds.filter(pk=key).first()
    if answer is None:
        raise NotFound("There is no such round.")
    sources = answers.Sources(task, answer.number).load()
    pieces = answers.marked(answer, sources)
    return _part(request, task, f"Round {answer.number}", "tasks/_checked_text.html", {"pieces": pieces, "asked": True})


@_part_of_a_task
def exchange(request: HttpRequest, actor: Actor, task: Task, number: int) -> HttpResponse:
    attempts, setup, sent, reply = load_exchange(task, number, actor.account)
    shown = {
        "number": number,
        "attempts": attempts,
        "setup": setup.value if setup else None,
        "sent": sent,
        "reply": reply,
        "imported": task.ran_elsewhere,
    }
    return _part(request, task, f"Round {number}", "tasks/_exchange.html", shown)


def _part(request: HttpRequest, task: Task, heading: str, template: str, shown: dict[str, Any]) -> HttpResponse:
    shown |= {"task": task, "heading": heading, "part": template}
    return render(request, template if is_htmx(request) else "tasks/part.html", shown)
