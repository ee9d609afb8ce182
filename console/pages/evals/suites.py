"""The list of suites, and a suite's grid of cases by runs."""

from typing import Any

from django.contrib import messages
from django.db.models import Count, Exists, OuterRef
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render

from console.pages.audit.downloads import download
from console.pages.debug import charts
from console.pages.debug.common import pager, whole_number
from console.pages.evals.common import TONES, Scored, left_out_tasks, runs_of, scored, title_of
from console.pages.guard import is_htmx, page
from loops.actions import suites
from loops.evals.models import Suite
from loops.evals.verdicts import Verdict
from loops.models import Actor, Message, Right

_COLUMNS = 6  # Runs in the grid.
_CHARTED = 24  # Runs in the chart.
_CASES_A_PAGE = 100
_WORST_FIRST = (Verdict.FAILED, Verdict.INCONCLUSIVE)
_LAYERS = (Verdict.PASSED, Verdict.INCONCLUSIVE, Verdict.FAILED)


@page(Right.DEBUG)
def index(request: HttpRequest, actor: Actor) -> HttpResponse:
    listed = suites.visible(actor, Suite.objects.annotate(size=Count("cases")).order_by("name", "team"))
    rows = []
    for each in listed:
        latest = scored(runs_of(actor, each)[:1])
        rows.append({"suite": each, "last": latest[0] if latest else None})
    return render(request, "evals/index.html", {"rows": rows, "loose": scored(runs_of(actor, None)[:10])})


@page(Right.DEBUG)
def suite(request: HttpRequest, actor: Actor, suite_id: int) -> HttpResponse:
    found = suites.find(actor, suite_id)
    runs = scored(runs_of(actor, found)[:_CHARTED])
    # Sorted by a run that has ended, so that no row moves while one is under way.
    latest = next((each.verdicts for each in runs if each.run.ended_at), {})
    ids = list(found.cases.order_by("pk").values_list("pk", flat=True))
    ids.sort(key=lambda pk: [latest.get(pk) != verdict for verdict in _WORST_FIRST])
    start = whole_number(request, "start") or 0
    cases = found.cases.select_related("task", "message").in_bulk(ids[start : start + _CASES_A_PAGE])
    rows = [
        {"case": cases[pk], "title": title_of(cases[pk]), "cells": [_cell(each, pk) for each in runs[:_COLUMNS]]}
        for pk in ids[start : start + _CASES_A_PAGE]
        if pk in cases
    ]
    shown = {
        "suite": found,
        "size": len(ids),
        "with_pictures": _with_pictures(found),
        "columns": runs[:_COLUMNS],
        "chart": _chart(runs),
        "rows": rows,
        "left_out": left_out_tasks(actor, request.session.pop(f"left out of {found.pk}", {})),
        "is_live": any(not each.run.ended_at for each in runs),
        **pager(start, _CASES_A_PAGE, len(ids)),
    }
    return render(request, "evals/_suite.html" if is_htmx(request) else "evals/suite.html", shown)


def _with_pictures(suite: Suite) -> int:
    """Count the cases that have pictures, which an export leaves out."""
    earlier = Message.objects.filter(task=OuterRef("task"), pk__lte=OuterRef("message"))
    return suite.cases.filter(Exists(earlier.exclude(attachments=""))).count()


def _cell(column: Scored, case_id: int) -> dict[str, Any] | None:
    verdict = column.verdicts.get(case_id)
    return None if verdict is None else {"run": column.run, "verdict": verdict, "tone": TONES[verdict]}


def _chart(runs: list[Scored]) -> list[dict[str, Any]]:
    """A column for each run, in which the full height is all of its cases."""
    runs = [each for each in runs if each.run.ended_at and each.verdicts]
    stacks = [[each.counts[verdict] / len(each.verdicts) for verdict in _LAYERS] for each in runs]
    empty_slots: list[list[float]] = [[] for _ in range(_CHARTED - len(stacks))]
    drawn = charts.columns(stacks + empty_slots)
    return [
        {"scored": each, "bars": [(bar, TONES[_LAYERS[bar.layer]]) for bar in bars]}
        for each, bars in zip(runs, drawn, strict=False)
    ]


@page(Right.DEBUG)
def export(request: HttpRequest, actor: Actor, suite_id: int) -> StreamingHttpResponse:
    return download(f"{suites.find(actor, suite_id).name}.jsonl", "application/jsonl", suites.export(actor, suite_id))


@page(Right.DEBUG, methods=("POST",))
def delete(request: HttpRequest, actor: Actor, suite_id: int) -> HttpResponse:
    suites.delete(actor, suite_id)
    messages.success(request, "The suite was deleted, with its runs. Its tasks are as they were.")
    return redirect("evals")
