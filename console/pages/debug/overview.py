"""How the agents are doing, from the daily totals. Every figure opens the list of what it counts."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from functools import partial
from itertools import accumulate
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from console.pages.audit.downloads import download
from console.pages.audit.spreadsheet import inert
from console.pages.debug import charts
from console.pages.debug.charts import Share
from console.pages.debug.common import whole_number
from console.pages.debug.overview_lists import NO_SUCH_TOOL
from console.pages.debug.overview_problems import version_rows
from console.pages.guard import page
from console.templatetags.ui import duration, money
from loops.actions.errors import Invalid
from loops.core.vocabulary import Outcome, Status, StopReason
from loops.insight.models import DailyTotal
from loops.insight.stats import tallies, totals
from loops.insight.stats.counted import BY_PEOPLE, UNDECIDED, Scope
from loops.insight.stats.tallies import Counts, percentile
from loops.insight.stats.totals import Totals, Usage
from loops.models import Actor, Right

PERIODS = (7, 30, 90)
_FAULTS = (Outcome.REFUSED, Outcome.FAILED, Outcome.UNKNOWN)
_FINE_ENDS = (StopReason.FINAL_ANSWER, StopReason.SESSION_IDLE)
_DECISION_TONES = dict(zip(BY_PEOPLE, ("good", "wait", "doubt", "bad"), strict=True))


@dataclass(frozen=True)
class _Period:
    scope: Scope
    days: int

    @property
    def dates(self) -> list[date]:
        return [self.scope.since + timedelta(days=offset) for offset in range(self.days)]

    def link(self, listed: str, **filters: object) -> str:
        wanted = {"agent": self.scope.agent, "since": self.scope.since} | filters
        return f"{reverse(f'overview_{listed}')}?{urlencode({name: value for name, value in wanted.items() if value})}"


def _period(request: HttpRequest, actor: Actor) -> _Period:
    days = whole_number(request, "days") or 30
    agent = request.GET.get("agent", "")
    if days not in PERIODS:
        raise Invalid(f"In the address, days must be one of {', '.join(map(str, PERIODS))}.")
    if not agent.isprintable():
        raise Invalid("In the address, agent must be an agent's name.")
    return _Period(Scope(actor.account, timezone.now().date() - timedelta(days=days - 1), agent=agent), days)


@page(Right.DEBUG)
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    period = _period(request, actor)
    read = totals.read(period.scope)
    link = period.link
    counts = tallies.total_of(read.by_day.values())
    finished = counts["tasks"].total()
    usage = read.usage()
    agents = DailyTotal.objects.filter(actor.account.visibility(), day__gte=period.scope.since).values_list("agent")
    decided = link("writes", decision="decided")
    shown = {
        "periods": PERIODS,
        "days": period.days,
        "scope": period.scope,
        "is_behind": read.is_behind,
        "agents": sorted({*(name for (name,) in agents.distinct()), *(each.agent for each in usage)}),
        "finished": Share(finished, finished, link("tasks", status="finished")),
        "endings": {s: Share(counts["tasks"][s], finished, link("tasks", status=s)) for s in ("completed", "stopped")},
        "daily": _daily(read, period),
        "stops": [_stop(reason, count, finished, period) for reason, count in (+counts["stops"]).most_common()],
        "versions": version_rows(read, link),
        "tools": _tools(counts, period),
        "writes": _writes(counts, period),
        "usage": _usage(usage, period),
        "tokens": _spread(counts["tokens"], _rounded, link("tasks", having="tokens")),
        "cost": _spread(counts["cost"], lambda x: money(Decimal(x)), link("tasks", having="cost")),
        "wait": _spread(counts["wait_seconds"], duration, decided),
        "spent": {"tokens": counts["spent"]["tokens"], "cost": counts["spent"]["cost"] * tallies.COST_UNIT},
        "waits": {
            state: Share(counts["waits"][state], 0, link("writes", decision=state))
            for state in ("rejected", "expired", "pending")
        },
    }
    return render(request, "debug/overview.html", shown)


@page(Right.DEBUG)
def usage_csv(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    text = io.StringIO()
    text.write("\ufeff")  # Excel reads UTF-8 only after a byte order mark.
    table = csv.writer(text)
    table.writerow(["day", "agent", "tasks", "tokens", "cost"])
    for each in totals.read(_period(request, actor).scope).usage():
        table.writerow([each.day, inert(each.agent), each.tasks, each.tokens, each.cost_text])
    return download("usage.csv", "text/csv", [text.getvalue()])


def _daily(read: Totals, period: _Period) -> dict[str, Any]:
    daily: dict[date, Counter[str]] = defaultdict(Counter)
    for (day, _), counts in read.by_day.items():
        daily[day].update(counts["tasks"])
    dates = period.dates
    stacks = [(daily[day][Status.COMPLETED], daily[day][Status.STOPPED]) for day in dates]
    drawn = [
        {"day": day, "stopped": stack[1], "all": sum(stack), "bars": bars}
        | {"url": period.link("tasks", status="finished", since=day, until=day)}
        for day, stack, bars in zip(dates, stacks, charts.columns(stacks), strict=True)
        if bars
    ]
    return {"columns": drawn, "most": max(map(sum, stacks)), "first": dates[0], "last": dates[-1]}


def _stop(reason: str, count: int, finished: int, period: _Period) -> dict[str, Any]:
    share = Share(count, finished, period.link("tasks", stop_reason=reason))
    return {"reason": reason, "share": share, "tone": "good" if reason in _FINE_ENDS else "bad"}


def _by_tool(counts: Counts, prefix: str) -> dict[str, Counter[str]]:
    return {name.removeprefix(prefix): series for name, series in counts.items() if name.startswith(prefix) and +series}


def _tools(counts: Counts, period: _Period) -> list[dict[str, Any]]:
    rows = []
    for tool, series in sorted(_by_tool(counts, "calls:").items(), key=lambda x: (not x[0], -x[1]["all"], x[0])):
        link = partial(period.link, "calls", tool=tool or NO_SUCH_TOOL)
        seconds = +counts[f"seconds:{tool}"]
        rows.append(
            {
                "name": tool,
                "calls": Share(series["all"], 0, link()),
                "faults": [Share(series[fault], series["all"], link(outcome=fault)) for fault in _FAULTS],
                "timed": Share(seconds.total(), 0, link(having="time")),
                "p50": percentile(seconds, 0.5),
                "p95": percentile(seconds, 0.95),
            }
        )
    return rows


def _writes(counts: Counts, period: _Period) -> list[dict[str, Any]]:
    """Return a row for each write tool.

    Its shares are of the writes that people decided, because approvals by policy say nothing of whether the model was
    right.
    """
    rows = []
    for tool, series in sorted(_by_tool(counts, "writes:").items(), key=lambda item: (-item[1].total(), item[0])):
        link = partial(period.link, "writes", tool=tool)
        decided = sum(series[each] for each in BY_PEOPLE)
        shares = [Share(series[each], decided, link(decision=each)) for each in BY_PEOPLE]
        starts = accumulate((share.percent for share in shares), initial=0.0)
        rows.append(
            {
                "name": tool,
                "decided": Share(decided, 0, link(decision="decided")),
                "shares": list(zip(shares, _DECISION_TONES.values(), starts, strict=False)),
                "policy": Share(series["policy"], 0, link(decision="policy")),
                "undecided": Share(sum(series[each] for each in UNDECIDED), 0, link(decision="undecided")),
            }
        )
    return rows


def _usage(usage: list[Usage], period: _Period) -> list[dict[str, Any]]:
    """A row for each agent. All rows' charts have one scale."""
    by_agent: dict[str, dict[date, Usage]] = defaultdict(dict)
    for each in usage:
        by_agent[each.agent][each.day] = each
    tallest = {name: max((getattr(each, name) or 0 for each in usage), default=0) for name in ("tokens", "cost")}

    def chart(days: dict[date, Usage], name: str) -> list[tuple[Usage, charts.Bar]]:
        stacks = [[float(getattr(days[day], name) or 0)] if day in days else [] for day in period.dates]
        drawn = zip(period.dates, charts.columns(stacks, float(tallest[name])), strict=True)
        return [(days[day], bar) for day, bars in drawn for bar in bars]

    rows: list[dict[str, Any]] = [
        {
            "agent": agent,
            "tasks": Share(sum(each.tasks for each in days.values()), 0, period.link("tasks", agent=agent)),
            "tokens": sum(each.tokens for each in days.values()),
            "cost": _total_cost(days.values()),
            "charts": {name: chart(days, name) for name in tallest},
        }
        for agent, days in by_agent.items()
    ]
    return sorted(rows, key=lambda row: (-(row["cost"] or 0), -row["tokens"], row["agent"]))


def _total_cost(usage: Iterable[Usage]) -> Decimal | None:
    costs = [each.cost for each in usage if each.cost is not None]
    return sum(costs, Decimal(0)) if costs else None


def _rounded(tokens: float) -> str:
    return f"{float(f'{tokens:.2g}'):,.0f}"


def _spread(buckets: Counter[str], written: Callable[[float], str], url: str) -> dict[str, Any] | None:
    buckets = +buckets  # This drops the empty ones.
    if not buckets:
        return None
    shares = {"lowest": 1e-12, "p50": 0.5, "p95": 0.95, "highest": 1}
    figures = {name: written(percentile(buckets, share) or 0) for name, share in shares.items()}
    return {**figures, "counted": Share(buckets.total(), 0, url), "bars": charts.histogram(buckets)}
