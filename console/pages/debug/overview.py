"""How the agents are doing, from the daily totals. Every figure leads to its tasks."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from console.pages.debug import charts
from console.pages.debug.common import whole_number
from console.pages.guard import page
from console.templatetags.ui import duration, money
from loops.actions.errors import Invalid
from loops.core.vocabulary import Code, Outcome, State, Status, StopReason
from loops.insight.models import DailyTotal
from loops.models import Actor, Origin, Right
from loops.stats import tallies
from loops.stats.tallies import Counts, percentile

PERIODS = (7, 30, 90)
_FAULTS = (Outcome.REFUSED, Outcome.FAILED, Outcome.UNKNOWN)


@dataclass(frozen=True)
class Share:
    count: int
    of: int
    url: str

    @property
    def percent(self) -> float:
        return round(100 * self.count / self.of, 2) if self.of else 0

    @property
    def rounded(self) -> str:
        """Never 0% or 100% unless it is."""
        if 0 < self.count < self.of and not 0.1 <= self.percent <= 99.9:
            return "<0.1%" if self.percent < 1 else ">99.9%"
        return f"{self.percent:.1f}".removesuffix(".0") + "%"


@dataclass(frozen=True)
class _Scope:
    since: date
    agent: str

    def link(self, **filters: object) -> str:
        wanted = {"origin": Origin.LIVE, "agent": self.agent, "since": self.since} | filters
        return f"{reverse('tasks')}?{urlencode({name: value for name, value in wanted.items() if value})}"


@page(Right.DEBUG)
def overview(request: HttpRequest, actor: Actor) -> HttpResponse:
    days = whole_number(request, "days") or 30
    if days not in PERIODS:
        raise Invalid(f"In the address, days must be one of {', '.join(map(str, PERIODS))}.")
    scope = _Scope(timezone.now().date() - timedelta(days=days - 1), request.GET.get("agent", ""))
    totals = DailyTotal.objects.filter(actor.account.visibility(), day__gte=scope.since)
    counts, agents, daily = tallies.no_counts(), set(), defaultdict[date, Counter[str]](Counter)
    for day, agent, of_day in totals.values_list("day", "agent", "counts"):
        agents.add(agent)
        if scope.agent in ("", agent):
            tallies.add(counts, of_day)
            daily[day].update(of_day.get("tasks", {}))
    finished = counts["tasks"].total()
    shown = {
        "periods": PERIODS,
        "days": days,
        "scope": scope,
        "agents": sorted(agents),
        "finished": finished,
        "all_url": scope.link(),
        "endings": {s: Share(counts["tasks"][s], finished, scope.link(status=s)) for s in ("completed", "stopped")},
        "daily": _daily(daily, scope, days),
        "stops": [_stop(reason, count, finished, scope) for reason, count in counts["stops"].most_common()],
        "tools": _tools(counts, scope),
        "tokens": _spread(counts["tokens"], lambda value: f"{float(f'{value:.2g}'):,.0f}"),
        "cost": _spread(counts["cost"], lambda value: money(Decimal(value))),
        "wait": _spread(counts["wait_seconds"], duration),
        "spent": {"tokens": counts["spent"]["tokens"], "cost": counts["spent"]["cost"] * tallies.COST_UNIT},
        "waits": _waits(counts["waits"], scope),
    }
    return render(request, "debug/overview.html", shown)


def _daily(daily: Mapping[date, Counter[str]], scope: _Scope, days: int) -> dict[str, Any]:
    dates = [scope.since + timedelta(days=offset) for offset in range(days)]
    stacks = [(daily[day][Status.COMPLETED], daily[day][Status.STOPPED]) for day in dates]
    drawn = [
        {"day": day, "stopped": stack[1], "all": sum(stack), "bars": bars, "url": scope.link(since=day, until=day)}
        for day, stack, bars in zip(dates, stacks, charts.columns(stacks), strict=True)
        if bars
    ]
    return {"columns": drawn, "most": max(map(sum, stacks)), "first": dates[0], "last": dates[-1]}


def _stop(reason: str, count: int, finished: int, scope: _Scope) -> dict[str, Any]:
    share = Share(count, finished, scope.link(stop_reason=reason))
    return {"reason": reason, "share": share, "tone": "good" if reason == StopReason.FINAL_ANSWER else "bad"}


def _tools(counts: Counts, scope: _Scope) -> list[dict[str, Any]]:
    calls = {name.removeprefix("calls:"): series for name, series in counts.items() if name.startswith("calls:")}
    rows = []
    for tool, series in sorted(calls.items(), key=lambda item: (not item[0], -item[1]["all"], item[0])):
        which = {"tool": tool} if tool else {"code": Code.UNKNOWN_TOOL}
        faults = [Share(series[fault], series["all"], scope.link(outcome=fault, **which)) for fault in _FAULTS]
        seconds = counts[f"seconds:{tool}"]
        times = {"timed": seconds.total(), "p50": percentile(seconds, 0.5), "p95": percentile(seconds, 0.95)}
        rows.append({"name": tool, "calls": series["all"], "url": scope.link(**which), "faults": faults, **times})
    return rows


def _spread(buckets: Counter[str], written: Callable[[float], str]) -> dict[str, Any] | None:
    if not buckets:
        return None
    shares = {"lowest": 1e-12, "p50": 0.5, "p95": 0.95, "highest": 1}
    figures = {name: written(percentile(buckets, share) or 0) for name, share in shares.items()}
    return {**figures, "count": buckets.total(), "bars": charts.histogram(buckets)}


def _waits(waits: Counter[str], scope: _Scope) -> dict[str, Share]:
    filters: dict[str, dict[str, object]] = {
        "rejected": {"code": Code.REJECTED},
        "expired": {"code": Code.EXPIRED},
        "pending": {"status": Status.AWAITING_APPROVAL},
    }
    return {state: Share(waits[State(state)], waits.total(), scope.link(**by)) for state, by in filters.items()}
