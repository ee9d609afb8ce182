"""What the task page shows of a recording beyond its transcript: related tasks, and what the gate made of its calls."""

from collections.abc import Iterable
from dataclasses import dataclass

from django.db.models import Prefetch

from console.pages.tasks.calls import Call
from console.pages.tasks.writes import Write
from loops import conversation
from loops.core.sameness import same_arguments
from loops.ingest.models import Recording
from loops.models import Account, Decision, Task
from loops.models.transcript import operation_of

_MOST_BRANCHES = 10


@dataclass
class RelatedTasks:
    """A recording's gate session, and the ids of the recordings that it branched from or into."""

    session: Task | None
    diverged_from: str | None
    merged_into: str | None
    branches: list[str]


def related_tasks(task: Task) -> RelatedTasks | None:
    if not (task.is_recording and hasattr(task, "recording")):
        return None
    branches = Recording.objects.filter(diverged_from=task).order_by("pk").values_list("pk", flat=True)
    session = conversation.session_of(task)
    if session is not None and session.team != task.team:
        session = None  # Whoever may read the recording may read the session only if they have the same team.
    return RelatedTasks(
        session=session,
        diverged_from=task.recording.diverged_from_id,
        merged_into=task.recording.merged_into_id,
        branches=list(branches[:_MOST_BRANCHES]),
    )


def attach_gated(calls: Iterable[Call], task: Task, session: Task, reader: Account) -> None:
    """Give each recorded call the same call in the gate session, and note whether their arguments differ."""
    pairs = conversation.gated_calls(task, session)
    shown = {pairs[call.proposal.pk]: call for call in calls if call.proposal.pk in pairs}
    decisions = Prefetch("operation__decisions", Decision.objects.select_related("account"))
    proposals = session.proposals.filter(pk__in=shown).select_related("round", "result", "operation")
    for proposal in proposals.prefetch_related(decisions):
        call = shown[proposal.pk]
        call.gated = Call(proposal, imported=False)
        call.is_gated_otherwise = not same_arguments(call.proposal.arguments or "", proposal.arguments or "")
        if operation := operation_of(proposal):
            operation.task = session
            call.gated.write = Write(operation, reader)
