"""What a call gets in a fork, in place of running."""

from django.db.models import Q

from loops.core import results
from loops.core.arguments import ArgumentError, parse_object
from loops.core.digests import digest
from loops.core.results import Result
from loops.core.vocabulary import Code, Outcome
from loops.models import Origin, Proposal, Source, Task, ToolResult

_SIMULATED = {"simulated": True, "note": "This is an experiment: go on as if the write had succeeded."}


def stand_in(task: Task, proposal: Proposal) -> ToolResult | None:
    """None only for a read that is to run live."""
    if proposal.kind != "read":
        return ToolResult.of(proposal, results.success(_SIMULATED), source=Source.SIMULATED)
    if task.origin == Origin.LIVE_FORK:
        return None
    recorded = _recorded(task, proposal)
    if recorded is None:
        message = "This fork reuses recorded results, and none was recorded for this call."
        return ToolResult.of(proposal, results.refusal(Code.NOT_RUN, message))
    same = Result(Outcome(recorded.outcome), recorded.text, recorded.code)
    return ToolResult.of(proposal, same, source=Source.RECORDED)


def _recorded(task: Task, proposal: Proposal) -> ToolResult | None:
    """The result that was typed in for this call; or the parent's first after the fork's point; or its last before."""
    ran = Proposal.objects.filter(
        Q(task=task, result__source=Source.EDITED) | Q(task_id=task.parent_id or ""),
        tool=proposal.tool,
        result__outcome__in=[Outcome.SUCCEEDED, Outcome.FAILED],
    )
    wanted = _meaning(proposal)
    alike = [p for p in ran.select_related("round", "result").order_by("id") if _meaning(p) == wanted]
    edited = [p for p in alike if p.task_id == task.pk]
    later = [p for p in alike if p.round.number > (task.forked_after or 0)]
    return next((p.result for p in (*edited, *later, *reversed(alike))), None)


def _meaning(proposal: Proposal) -> str:
    try:
        return digest(parse_object(proposal.arguments or "{}"))
    except ArgumentError:
        return proposal.arguments or ""
