"""What the task page loads on demand. Without script, each is a page of its own. A POST reveals, on the record."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.guard import is_htmx, page
from console.pages.tasks import answers
from console.pages.tasks.exchange import load_exchange, masked_wire
from loops.actions import access
from loops.actions.errors import NotFound
from loops.actions.reveal import reveal
from loops.core.masking import Mask
from loops.models import Actor, Right, Task

# Each kind of long value: the task's rows that hold it, its column, and whether it is JSON.
_VALUES = {
    "message": ("messages", "text", False),
    "entry": ("messages", "text", True),
    "text": ("rounds", "text", False),
    "reasoning": ("rounds", "reasoning", False),
    "provider": ("rounds", "provider_calls", True),
    "arguments": ("proposals", "arguments", True),
    "result": ("proposals", "result__text", True),
    "trace": ("proposals", "result__trace", False),
}
_FOR_DEVELOPERS = ("entry", "reasoning", "trace")


@page(Right.READ, methods=("GET", "POST"))
def value(request: HttpRequest, actor: Actor, task_id: str, kind: str, key: int) -> HttpResponse:
    task = access.find_task(actor, task_id)
    if kind == "answer":
        return _checked_answer(request, actor, task, key)
    if kind not in _VALUES:
        raise NotFound("There is no such value.")
    if kind in _FOR_DEVELOPERS:
        access.require(actor, Right.DEBUG)
    relation, column, is_json = _VALUES[kind]
    rows: QuerySet = getattr(task, relation).filter(pk=key)
    text = (rows.exclude(role="other") if kind == "message" else rows).values_list(column, flat=True).first()
    if text is None:
        raise NotFound("There is no such value.")
    mask = _mask(request, actor, task)
    shown = {"text": mask.json(text) if is_json else mask.text(text), "is_json": is_json}
    return _part(request, task, kind.capitalize(), "tasks/_whole_value.html", shown)


def _checked_answer(request: HttpRequest, actor: Actor, task: Task, key: int) -> HttpResponse:
    if not (answer := task.rounds.filter(pk=key).first()):
        raise NotFound("There is no such round.")
    sources = answers.Sources(task, answer.number).load()
    pieces = answers.marked(answer, sources, _mask(request, actor, task))
    return _part(request, task, f"Round {answer.number}", "tasks/_checked_text.html", {"pieces": pieces, "asked": True})


@page(Right.READ, methods=("GET", "POST"))
def exchange(request: HttpRequest, actor: Actor, task_id: str, number: int) -> HttpResponse:
    task = access.find_task(actor, task_id)
    attempts, setup, sent, reply = load_exchange(task, number, actor.account)
    mask = _mask(request, actor, task)
    shown = {
        "number": number,
        "attempts": attempts,
        "setup": setup and setup.value,
        "mask": mask,
        "sent": sent and masked_wire(sent, mask),
        "reply": reply and masked_wire(reply, mask),
        "imported": task.ran_elsewhere,
    }
    return _part(request, task, f"Round {number}", "tasks/_exchange.html", shown)


def _mask(request: HttpRequest, actor: Actor, task: Task) -> Mask:
    return reveal(actor, task) if request.method == "POST" else task.current_mask()


def _part(request: HttpRequest, task: Task, heading: str, template: str, shown: dict[str, Any]) -> HttpResponse:
    shown |= {"task": task, "heading": heading, "part": template}
    return render(request, template if is_htmx(request) else "tasks/part.html", shown)
