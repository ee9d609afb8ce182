"""One run: what newly fails, what was mended, what changed in the agent, and then the rest."""

from collections import defaultdict
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.debug.charts import Share
from console.pages.debug.common import pager, whole_number
from console.pages.evals.common import TONES, Scored, runs_of, scored, title_of
from console.pages.guard import is_htmx, page
from loops.actions import evals
from loops.actions.errors import NotFound
from loops.evals import versions
from loops.evals.models import Run
from loops.evals.results import Result, results_of
from loops.evals.verdicts import Verdict
from loops.models import Actor, Right

_GROUPS = {
    "newly-failed": "Newly fails",
    "mended": "Mended",
    "failed": "Fails",
    "still-failed": "Failed before too",
    "inconclusive": "Inconclusive",
    "passed": "Passed",
}
_LEADING = ("newly-failed", "mended")
_ROWS_A_GROUP = 50


@page(Right.DEBUG)
def run(request: HttpRequest, actor: Actor, run_id: int) -> HttpResponse:
    found = evals.find(actor, run_id)
    [now], before = scored([found]), _run_before(actor, found)
    groups: dict[str, list[int]] = defaultdict(list)
    for case_id, verdict in sorted(now.verdicts.items()):
        groups[_group(verdict, before.verdicts.get(case_id) if before else None)].append(case_id)
    only, start = request.GET.get("only", ""), whole_number(request, "start") or 0
    names = [name for name in _GROUPS if groups[name] and only in ("", name)]
    if (wanted := whole_number(request, "case")) is not None:
        return _open(found, wanted)
    paged = {name: groups[name][start : start + _ROWS_A_GROUP] for name in names}
    results = {result.case.pk: result for result in results_of(found, [pk for ids in paged.values() for pk in ids])}
    sections = [
        {
            "name": name,
            "heading": _heading(name, groups),
            "size": len(groups[name]),
            "rows": _rows(results, paged[name]),
        }
        for name in names
    ]
    tries = list(found.trials.values_list("verdict", flat=True))
    shown = {
        "run": found,
        "now": now,
        "before": before,
        "changed": versions.between(before.run.setup, found.setup) if before and not only else None,
        "leading": [section for section in sections if section["name"] in _LEADING],
        "others": [section for section in sections if section["name"] not in _LEADING],
        "only": only,
        "tries": Share(tries.count(Verdict.PASSED), len(tries), ""),
        "judged": len(tries) - tries.count(""),
        **(pager(start, _ROWS_A_GROUP, len(groups[only])) if only else {}),
    }
    return render(request, "evals/_run.html" if is_htmx(request) else "evals/run.html", shown)


@page(Right.DEBUG, methods=("POST",))
def cancel(request: HttpRequest, actor: Actor, run_id: int) -> HttpResponse:
    return redirect("eval_run", evals.cancel(actor, run_id).pk)


def _run_before(actor: Actor, found: Run) -> Scored | None:
    """One that was cut short is passed over: against it, an old failure would look new."""
    whole = runs_of(actor, found.suite).filter(pk__lt=found.pk, ended_at__isnull=False, stopped_because="")
    return next(iter(scored(whole[:1])), None) if found.suite else None


def _group(verdict: str, before: str | None) -> str:
    if verdict == Verdict.FAILED:
        return {Verdict.PASSED.value: "newly-failed", Verdict.FAILED.value: "still-failed"}.get(before or "", "failed")
    return "mended" if (before, verdict) == (Verdict.FAILED, Verdict.PASSED) else verdict


def _heading(name: str, groups: dict[str, list[int]]) -> str:
    """The total at the top counts the mended cases as passed, and the new failures as failed."""
    if name == "passed" and groups["mended"]:
        return "Also passed"
    return "Also fails" if name == "failed" and groups["newly-failed"] else _GROUPS[name]


def _rows(results: dict[int, Result], ids: list[int]) -> list[dict[str, Any]]:
    listed = (results[pk] for pk in ids if pk in results)
    return [{"result": result, "title": title_of(result.case), "tone": TONES[result.verdict]} for result in listed]


def _open(found: Run, case_id: int) -> HttpResponse:
    """The case in Compare: the original beside the try that decided it."""
    for result in results_of(found, [case_id]):
        if result.telling_fork:
            return redirect(f"{reverse('compare', args=[result.case.task_id])}?with={result.telling_fork}")
        return redirect("eval_run", found.pk)
    raise NotFound("This run has no such case.")
