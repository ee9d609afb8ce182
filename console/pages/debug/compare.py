"""Two tasks side by side, call by call."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.debug.common import about, excerpt, whole_number
from console.pages.guard import page
from loops.actions import access, forks
from loops.actions.errors import Conflict, NotFound
from loops.core import jsontext
from loops.core.arguments import ArgumentError, field_path, parse_arguments
from loops.core.masking import Mask
from loops.models import Actor, Message, Proposal, Right, Task
from loops.models.transcript import load_transcript, result_of, rounds_of
from loops.transcripts.diff import Pair, Step, align

_CALLS_A_PAGE = 100
_OFFERED = 10
_TASK_ID = re.compile(r"t_[0-9a-z]+")


class _Side:
    def __init__(self, task: Task) -> None:
        self.task, self.entries = task, load_transcript(task)
        self.calls = [proposal for round_ in rounds_of(self.entries) for proposal in round_.proposed]
        self.steps = [Step(p.tool, p.arguments or "", r.text if (r := result_of(p)) else None) for p in self.calls]

    def summary(self, mask: Mask) -> dict[str, Any]:
        last = next(reversed(rounds_of(self.entries)), None)
        answer = last.text if last and last.is_accepted and not last.proposed else None
        said = [entry.text for entry in self.entries if isinstance(entry, Message) and entry.role == "user"]
        texts = {"said": excerpt(mask.text("\n\n".join(said))), "answer": excerpt(mask.text(answer or ""))}
        return {"task": self.task, "title": mask.text(self.task.title), **texts}


@dataclass(frozen=True)
class _Argument:
    path: str
    value: str
    differs: bool


@page(Right.DEBUG)
def compare(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task, wanted = forks.find_material(actor, task_id), request.GET.get("with", "").strip()
    if not wanted:
        return _picker(request, actor, task)
    try:
        other = forks.find_material(actor, found[0] if (found := _TASK_ID.search(wanted)) else wanted)
    except (NotFound, Conflict) as refusal:
        access.record_refusal(actor, refusal, "GET /tasks/<str:task_id>/compare/")
        return _picker(request, actor, task, refusal)
    sides = _Side(task), _Side(other)
    one, two = task.current_mask(), other.current_mask()
    mask = Mask(one.fields | two.fields, one.values | two.values)  # Either task may repeat the other's secret.
    alignment = align(sides[0].steps, sides[1].steps)
    first, pairs = alignment.first_divergence, alignment.pairs
    start = whole_number(request, "start")
    start = (first or 0) // _CALLS_A_PAGE * _CALLS_A_PAGE if start is None else start
    summaries = [side.summary(mask) for side in sides]
    shown = {
        "sides": summaries,
        "differs": {name: summaries[0][name] != summaries[1][name] for name in ("said", "answer")},
        "rows": [_row(pair, at == first, sides, mask) for at, pair in enumerate(pairs[start:][:_CALLS_A_PAGE], start)],
        "first": None if first is None else first + 1,
        "differing": sum(pair.differs for pair in pairs),
        "total": len(pairs),
        "previous": max(start - _CALLS_A_PAGE, 0) if start else None,
        "next": start + _CALLS_A_PAGE if start + _CALLS_A_PAGE < len(pairs) else None,
    }
    return render(request, "debug/compare.html", about(task) | shown | {"title": mask.text(task.title)})


def _picker(request: HttpRequest, actor: Actor, task: Task, refusal: NotFound | Conflict | None = None) -> HttpResponse:
    others = Task.objects.visible_to(actor.account).filter(erased_at=None).exclude(pk=task.pk).order_by("-pk")
    kinds = {"Forked from this": Q(parent=task)}
    if task.parent_id:
        kinds = {"Parent": Q(pk=task.parent_id), **kinds, "Same parent": Q(parent_id=task.parent_id)}
    offered: dict[str, dict[str, Any]] = {}
    for relation, condition in (kinds | {"Same agent": Q(agent=task.agent)}).items():
        for other in others.filter(condition)[:_OFFERED]:
            offered.setdefault(other.pk, about(other) | {"relation": relation})
    shown = {"offered": offered.values(), "typed": request.GET.get("with", ""), "problem": refusal and refusal.detail}
    return render(request, "debug/compare_with.html", about(task) | shown, status=refusal.status if refusal else 200)


def _row(pair: Pair, is_first: bool, sides: tuple[_Side, _Side], mask: Mask) -> dict[str, Any]:
    calls = [None if at is None else side.calls[at] for side, at in zip(sides, (pair.left, pair.right), strict=True)]
    return {"pair": pair, "is_first": is_first, "cells": [call and _cell(call, pair, mask) for call in calls]}


def _cell(call: Proposal, pair: Pair, mask: Mask) -> dict[str, Any]:
    result = result_of(call)
    return {
        "call": call,
        "tool": mask.text(call.tool),
        "arguments": _arguments(mask.json(call.arguments or ""), pair.argument_paths),
        "result": result,
        "told": excerpt(mask.json(result.text)) if result else "",
    }


def _arguments(masked: str, differing: tuple[str, ...]) -> list[_Argument]:
    try:
        leaves = list(_leaves(parse_arguments(masked), ()))
    except ArgumentError:
        return [_Argument("", excerpt(masked), bool(differing))]

    def differs(path: str) -> bool:
        return any(not each or f"{path}.".startswith(f"{each}.") or each.startswith(f"{path}.") for each in differing)

    return [_Argument(path, excerpt(jsontext.dumps(value), 500), differs(path)) for path, value in leaves]


def _leaves(value: Any, path: tuple[str | int, ...]) -> Iterator[tuple[str, Any]]:
    if value and isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*path, key))
    elif path:
        yield field_path(path), value
