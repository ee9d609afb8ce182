"""Each kind of problem by version of an agent's instructions, so that a regression stands beside its cause."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.debug.charts import Share
from console.pages.debug.overview_lists import read_filters
from console.pages.guard import page
from loops import conversation, masks
from loops.insight.stats import totals
from loops.insight.stats.counted import Scope
from loops.insight.stats.problems import KINDS, UNKNOWN_VERSION, Versions
from loops.insight.stats.tallies import OTHER_VERSIONS, PROBLEMS
from loops.insight.stats.totals import Totals
from loops.models import Actor, Right
from loops.transcripts.wording import changes_in_wording

_MOST_VERSIONS = 8  # Of one agent: the latest.
_UNNAMED = {UNKNOWN_VERSION: "Not known", OTHER_VERSIONS: "Many others"}


@dataclass
class VersionRow:
    agent: str
    name: str
    first_day: date
    tasks: Share
    problems: list[Share]
    changes_url: str  # Empty for the first version in these days.


def version_rows(read: Totals, link: Callable[..., str]) -> list[VersionRow]:
    """By agent, the newest version first."""
    counts: dict[str, dict[str, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    starts: dict[tuple[str, str], tuple[date, float]] = {}
    for (day, agent), of_day in sorted(read.by_day.items()):
        for name, series in of_day.items():
            if name.startswith(PROBLEMS) and series["tasks"]:
                version = name.removeprefix(PROBLEMS)
                counts[agent][version].update(series)
                starts.setdefault((agent, version), (day, series["time_of_day"] / series["tasks"]))
    rows = []
    for agent, versions in sorted(counts.items()):
        own = []
        before = ""
        for version in sorted(versions, key=lambda each: starts[agent, each]):
            series = versions[version]
            wanted = {"agent": agent, "version": version}
            total = series["tasks"]
            problems = [Share(series[kind], total, link("tasks", problem=kind, **wanted)) for kind in KINDS]
            is_named = version not in _UNNAMED
            changes = link("changes", before=before, **wanted) if before and is_named else ""
            name = _UNNAMED.get(version, version[:7])
            tasks = Share(total, 0, link("tasks", **wanted))
            own.append(VersionRow(agent, name, starts[agent, version][0], tasks, problems, changes))
            if is_named:
                before = version
        rows += own[::-1][:_MOST_VERSIONS]
    return rows


@page(Right.DEBUG)
def changes(request: HttpRequest, actor: Actor) -> HttpResponse:
    scope, given = read_filters(request, actor)
    old, new = (_instructions(scope, given[name]) for name in ("before", "version"))
    shown = {"scope": scope, "before": given["before"][:7], "version": given["version"][:7]}
    pieces = changes_in_wording(old, new) if old and new else []
    return render(request, "debug/overview_changes.html", shown | {"pieces": pieces})


def _instructions(scope: Scope, version: str) -> str:
    """Return a version's masked text, from the latest task that ran under it. The totals hold no text."""
    for task in totals.tasks_with(scope, version).filter(erased_at=None).order_by("-pk")[:1]:
        with masks.as_stored():
            text = Versions([conversation.of(task).fullest]).texts.get(version)
        if text:
            return masks.mask_of(task).text(text)
    return ""
