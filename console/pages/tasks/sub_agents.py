"""Fold the rows of each run of a sub-agent under the call that started it."""

from dataclasses import dataclass
from itertools import groupby

from django.db.models import Count, prefetch_related_objects

from console.pages.tasks.rows import MessageRow, RoundRow
from loops.insight.models import SubAgentMark
from loops.models import Task

Row = MessageRow | RoundRow


@dataclass
class Stretch:
    """Rows that follow each other, and are all the main agent's or all of one run."""

    rows: list[Row]
    mark: SubAgentMark | None = None
    calls: int | None = None  # In the whole run, which may go on past the rounds on screen.

    @property
    def anchor(self) -> str:
        return f"sub-agent-{self.mark.pk}" if self.mark else ""

    @property
    def call_anchor(self) -> str:
        if not self.mark or self.mark.call_round is None:
            return ""
        return f"call-{self.mark.call_round}-{(self.mark.call_position or 0) + 1}"

    @property
    def has_problems(self) -> bool:
        calls = [call for row in self.rows if isinstance(row, RoundRow) for call in row.calls]
        return any(row.findings for row in self.rows) or any(call.is_problem for call in calls)


def stretches_of(task: Task, rows: list[Row]) -> list[Stretch]:
    """Group the rows into stretches, and give each call that started a sub-agent the anchor of that run."""
    if not task.ran_elsewhere:
        return [Stretch(rows)]
    prefetch_related_objects([row.round for row in rows if isinstance(row, RoundRow)], "sub_agent")
    prefetch_related_objects([row.message for row in rows if isinstance(row, MessageRow)], "sub_agent")
    stretches = []
    for _, members in groupby(rows, _run_of):
        own = list(members)
        stretches.append(Stretch(own, _mark_of(own[0])))
    runs = {each.mark.run for each in stretches if each.mark and each.mark.run}
    counted = task.proposals.filter(round__sub_agent__run__in=runs).values_list("round__sub_agent__run")
    counts = dict(counted.annotate(Count("pk")))
    calls = {call.anchor: call for row in rows if isinstance(row, RoundRow) for call in row.calls}
    for stretch in stretches:
        if stretch.mark and stretch.mark.run:
            stretch.calls = counts.get(stretch.mark.run, 0)
        starter = calls.get(stretch.call_anchor)
        if starter and not starter.sub_agent_anchor:
            starter.sub_agent_anchor = stretch.anchor
    return stretches


def _mark_of(row: Row) -> SubAgentMark | None:
    return getattr(row.round if isinstance(row, RoundRow) else row.message, "sub_agent", None)


def _run_of(row: Row) -> object:
    mark = _mark_of(row)
    if mark is None:
        return None
    return mark.run or mark.name
