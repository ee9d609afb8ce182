"""Two tasks side by side, message by message and call by call."""

import re
from typing import Any

from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.debug.common import about, pager, whole_number
from console.pages.debug.compare_rows import Row, Side, rows_of
from console.pages.guard import page
from loops import masks
from loops.actions import access, forks
from loops.actions.errors import Conflict, NotFound
from loops.evals.models import Trial
from loops.evals.results import Result
from loops.models import Actor, Right, Task
from loops.models.tasks import EVALS
from loops.transcripts.wording import changes_in_wording

_ROWS_A_PAGE = 100
_OFFERED = 10
_TASK_ID = re.compile(r"t_[0-9a-z]+")


@page(Right.DEBUG)
@masks.as_stored()  # Two hidden values may differ.
def compare(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = forks.find_material(actor, task_id)
    wanted = request.GET.get("with", "").strip()
    if not wanted:
        return _picker(request, actor, task)
    try:
        pasted_id = _TASK_ID.search(wanted)  # People paste a task's whole address.
        other = forks.find_material(actor, pasted_id[0] if pasted_id else wanted)
    except (NotFound, Conflict) as refusal:
        access.record_refusal(actor, refusal, "GET /tasks/<str:task_id>/compare/")
        return _picker(request, actor, task, refusal)
    sides = Side(task, other), Side(other, task)
    mask = masks.mask_of(task) | masks.mask_of(other)  # They may share secrets.
    rows = rows_of(*sides)
    first = next((at for at, row in enumerate(rows) if row.differs), None)
    start = whole_number(request, "start")
    if start is None:  # Open the page that has the first difference.
        start = (first or 0) // _ROWS_A_PAGE * _ROWS_A_PAGE
    instructions = [mask.text(side.instructions) for side in sides]
    # Some sources never record instructions, so a lack of them counts only between tasks that came the same way.
    are_comparable = all(instructions) or task.origin == other.origin
    shown = {
        "sides": [{"task": side.task, "title": mask.text(side.task.title), "is_cut": side.is_cut} for side in sides],
        "instructions": changes_in_wording(*instructions) if are_comparable else [],
        "rows": [
            row.shown(mask) | {"is_first": at == first} for at, row in enumerate(rows[start:][:_ROWS_A_PAGE], start)
        ],
        "first": None if first is None else _place(rows[: first + 1]),
        "calls": _tally([row for row in rows if row.is_call]),
        "texts": _tally([row for row in rows if not row.is_call]),
        **_verdict(actor, task, other),
        **pager(start, _ROWS_A_PAGE, len(rows)),
    }
    return render(request, "debug/compare.html", about(task) | shown | {"title": mask.text(task.title)})


def _place(up_to: list[Row]) -> str:
    is_call = up_to[-1].is_call
    return f"{'call' if is_call else 'message'} {sum(row.is_call == is_call for row in up_to):,}"


def _tally(rows: list[Row]) -> dict[str, int]:
    return {"all": len(rows), "differing": sum(row.differs for row in rows)}


def _verdict(actor: Actor, one: Task, other: Task) -> dict[str, Any]:
    """If one task is an eval's fork of the other, return how that try was judged, and the case's other tries."""
    trials = Trial.objects.filter(actor.account.visibility("run__team")).select_related("run", "case__task")
    trial = trials.filter(Q(fork=one, case__task=other) | Q(fork=other, case__task=one)).exclude(verdict="").first()
    if trial is None:
        return {}
    tries = Trial.objects.filter(run=trial.run, case=trial.case).order_by("pk")
    return {"trial": trial, "differences": Result(trial.case, [trial]).differences, "tries": tries}


def _picker(request: HttpRequest, actor: Actor, task: Task, refusal: NotFound | Conflict | None = None) -> HttpResponse:
    others = Task.objects.visible_to(actor.account).filter(erased_at=None).exclude(pk=task.pk).order_by("-pk")
    kinds = {"Forked from this": Q(parent=task)}
    if task.parent_id:
        kinds = {"Parent": Q(pk=task.parent_id), **kinds, "Same parent": Q(parent_id=task.parent_id)}
    offered: dict[str, dict[str, Any]] = {}
    for relation, condition in (kinds | {"Same agent": Q(agent=task.agent) & ~Q(origin__in=EVALS)}).items():
        for other in others.filter(condition)[:_OFFERED]:
            offered.setdefault(other.pk, about(other) | {"relation": relation})
    shown = {
        "offered": offered.values(),
        "typed": request.GET.get("with", ""),
        "problem": refusal.detail if refusal else None,
    }
    return render(request, "debug/compare_with.html", about(task) | shown, status=refusal.status if refusal else 200)
