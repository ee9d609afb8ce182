"""One run: what newly fails, what was mended, what changed in the agent, and then the rest."""

from collections import defaultdict
from typing import Any

from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from console.pages.debug.charts import Share
from console.pages.debug.common import pager, whole_number
from console.pages.evals.common import TONES, runs_of, scored, title_of
from console.pages.guard import is_htmx, page
from loops.actions import evals
from loops.actions.errors import NotFound
from loops.evals import versions
from loops.evals.baselines import Earlier, last_verdicts
from loops.evals.models import Run
from loops.evals.results import Result, results_of
from loops.evals.verdicts import JUDGED, Verdict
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
_BASELINES_OFFERED = 30


@page(Right.DEBUG)
def run(request: HttpRequest, actor: Actor, run_id: int) -> HttpResponse:
    found = evals.find(actor, run_id)
    [now] = scored([found])
    earlier_runs = runs_of(actor, found.suite).filter(pk__lt=found.pk) if found.suite else Run.objects.none()
    against = _chosen_baseline(request, earlier_runs)
    before = last_verdicts(now.verdicts, earlier_runs.filter(pk__lte=against.pk) if against else earlier_runs)
    baseline_runs = sorted({each.run for each in before.values()}, key=lambda each: each.pk)
    since = against
    if since is None and baseline_runs:
        since = baseline_runs[-1]
    groups: dict[str, list[int]] = defaultdict(list)
    for case_id, verdict in sorted(now.verdicts.items()):
        groups[_group(verdict, before.get(case_id))].append(case_id)
    only = request.GET.get("only", "")
    start = whole_number(request, "start") or 0
    names = [name for name in _GROUPS if groups[name] and only in ("", name)]
    wanted = whole_number(request, "case")
    if wanted is not None:
        return _open(found, wanted)
    paged = {name: groups[name][start : start + _ROWS_A_GROUP] for name in names}
    results = {result.case.pk: result for result in results_of(found, [pk for ids in paged.values() for pk in ids])}
    sections = [
        {
            "name": name,
            "heading": _heading(name, groups),
            "size": len(groups[name]),
            "rows": _rows(results, paged[name], before),
        }
        for name in names
    ]
    tries = list(found.trials.values_list("verdict", flat=True))
    compared = sum(now.verdicts[case_id] in JUDGED for case_id in before)
    shown = {
        "run": found,
        "now": now,
        "against": against,
        "offered": _offered_baselines(earlier_runs, against),
        "baseline_runs": baseline_runs,
        "compared": compared,
        "not_compared": len(now.verdicts) - compared,
        "since": since,
        "changed": versions.between(since.setup, found.setup) if since and not only else None,
        "leading": [section for section in sections if section["name"] in _LEADING],
        "others": [section for section in sections if section["name"] not in _LEADING],
        "only": only,
        "tries": Share(tries.count(Verdict.PASSED), sum(verdict in JUDGED for verdict in tries), ""),
        "all_tries": len(tries),
        "done": len(tries) - tries.count(""),
        **(pager(start, _ROWS_A_GROUP, len(groups[only])) if only else {}),
    }
    return render(request, "evals/_run.html" if is_htmx(request) else "evals/run.html", shown)


@page(Right.DEBUG, methods=("POST",))
def cancel(request: HttpRequest, actor: Actor, run_id: int) -> HttpResponse:
    return redirect("eval_run", evals.cancel(actor, run_id).pk)


def _chosen_baseline(request: HttpRequest, earlier_runs: QuerySet[Run]) -> Run | None:
    wanted = whole_number(request, "against")
    if wanted is None:
        return None
    chosen = earlier_runs.filter(pk=wanted).first()
    if chosen is None:
        raise NotFound(f"Run {wanted} is not an earlier run of this suite.")
    return chosen


def _offered_baselines(earlier_runs: QuerySet[Run], against: Run | None) -> list[Run]:
    offered = list(earlier_runs[:_BASELINES_OFFERED])
    return [*offered, against] if against and against not in offered else offered


def _group(verdict: str, earlier: Earlier | None) -> str:
    if earlier is None or verdict not in JUDGED:
        return verdict
    if verdict == Verdict.FAILED:
        return "newly-failed" if earlier.verdict == Verdict.PASSED else "still-failed"
    return "mended" if earlier.verdict == Verdict.FAILED else verdict


def _heading(name: str, groups: dict[str, list[int]]) -> str:
    """Return a group's heading. It says "Also" if a group above holds cases that ended the same way."""
    if name == "passed" and groups["mended"]:
        return "Also passed"
    return "Also fails" if name == "failed" and groups["newly-failed"] else _GROUPS[name]


def _rows(results: dict[int, Result], ids: list[int], before: dict[int, Earlier]) -> list[dict[str, Any]]:
    listed = (results[pk] for pk in ids if pk in results)
    return [
        {
            "result": result,
            "title": title_of(result.case),
            "tone": TONES[result.verdict],
            "before": before.get(result.case.pk),
        }
        for result in listed
    ]


def _open(found: Run, case_id: int) -> HttpResponse:
    """Redirect to the comparison of a case's original with the try that decided it."""
    for result in results_of(found, [case_id]):
        if result.telling_fork:
            return redirect(f"{reverse('compare', args=[result.case.task_id])}?with={result.telling_fork}")
        return redirect("eval_run", found.pk)
    raise NotFound("This run has no such case.")
