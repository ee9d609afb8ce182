"""Turn a model's calls of write tools into operations.

Each call's hooks are asked first, with no lock held. Then all the operations of the reply are stored in one commit, so
that nobody can decide on one without seeing the others beside it. Each is pending, unless policy may approve it at
once.
"""

from collections.abc import Sequence

from django.utils import timezone

from loops.core import results
from loops.core.results import Result
from loops.core.transitions import Move
from loops.core.vocabulary import Code
from loops.models import SYSTEM, Operation, Proposal, ToolResult, Verdict
from loops.models.review import Review, authors_of
from loops.models.transcript import result_of
from loops.runner import agent_registry
from loops.runner.invoke import Crashed, Declined, TimedOut, in_seconds
from loops.runner.run import BaseRun
from loops.runner.writes import by_policy, decide, hooks, ledger, moves
from loops.runner.writes.hooks import Assessment
from loops.tools.tool import WriteTool


def propose(run: BaseRun, proposals: Sequence[Proposal]) -> None:
    """Give each of these calls an operation, or else a refusal as its result."""
    if run.task.is_fork:
        raise RuntimeError("A fork's writes are simulated, and never become operations.")
    assessed: list[tuple[Operation, Assessment]] = []
    for proposal in proposals:
        run.stop_if_out_of_time()
        outcome = _assess(run, proposal)
        if isinstance(outcome, Result):
            run.unsaved.append(ToolResult.of(proposal, outcome))
        else:
            assessed.append(outcome)
    with run.progress():
        run.store_results()  # Refusals come first, since policy approves no write that follows a refused one.
        _put_up_batch(assessed)


def _assess(run: BaseRun, proposal: Proposal) -> tuple[Operation, Assessment] | Result:
    """Return an unsaved operation with what its hooks said, or the refusal with which its call ends."""
    tool = run.agent.tools.get(proposal.tool)
    arguments = run.screen(proposal)
    if not isinstance(tool, WriteTool):
        return results.stale_tool()
    if isinstance(arguments, Result):
        return arguments
    operation = Operation(
        task=run.task,
        proposal=proposal,
        team=run.task.team,
        on_behalf_of=run.task.on_behalf_of,
        tool=tool.name,
        tool_version=tool.version,
        fingerprint=tool.fingerprint,
        self_approval=tool.self_approval,
        timeout=tool.timeout,
        by_caller=tool.by_caller,
    )
    match hooks.assess(tool, operation, arguments):
        case Assessment() as assessment:
            operation.expires_at = in_seconds(tool.expires)
            return operation, assessment
        case Declined(code, message):
            return results.refusal(code, message)
        case Crashed(trace):
            return results.refusal(Code.TOOL_ERROR, "The check before approval failed with an internal error.", trace)
        case TimedOut():
            return results.refusal(Code.TIMEOUT, "The check before approval did not answer in time.")


def _put_up_batch(assessed: Sequence[tuple[Operation, Assessment]]) -> None:
    """Store the new operations of one batch, in order."""
    for operation, assessment in assessed:
        _put_up(operation, assessment, is_alone=len(assessed) == 1)
    # Nobody can have seen a write without the later ones of its batch, so its first warnings include those.
    for operation, _ in assessed[:-1]:
        moves.note(operation, first_seen=Review(operation).seen)


def _put_up(operation: Operation, assessment: Assessment, *, is_alone: bool) -> None:
    """Store an operation with its first revision, and approve it if policy may."""
    for name in decide.KEYS:
        setattr(operation, name, getattr(assessment, name))
    review = Review(operation)
    terms = decide.terms_of(operation, assessment)
    if assessment.ruling.by_policy:
        why_people = _reason_against_policy(operation, review, is_alone=is_alone)
        if not why_people:
            why_people = ledger.shortfall(operation, assessment.ruling.allowance)
        if why_people:
            terms["why_people"] = why_people
        else:
            terms["approvals_needed"] = 0
    revision = decide.next_revision(operation, terms)
    columns = decide.columns_of(revision) | decide.as_it_stands(review)
    for name, value in columns.items():
        setattr(operation, name, value)
    operation.authors = authors_of(operation, assessment.arguments, editor=None)
    operation.rules = agent_registry.rules().digest
    operation.save(force_insert=True)
    revision.save()
    decide.note_sensitive(operation)
    moves.announce(operation, None, SYSTEM)
    if operation.approvals_needed == 0:
        moves.record_decision(operation, Verdict.POLICY, SYSTEM)
        moves.move(operation, Move.APPROVE, by_policy=True, earlier_failed_writes=0, approved_at=timezone.now())


def _reason_against_policy(operation: Operation, review: Review, *, is_alone: bool) -> str | None:
    """Say why policy may not approve this. While earlier writes are open, that is left to `decide.take_turn`."""
    earlier = by_policy.earlier_writes(operation)
    if not by_policy.has_its_turn(write for write in earlier if result_of(write) is None):
        return None
    reason = by_policy.reason_for_people(operation, review, earlier)
    if is_alone:  # One of a batch is looked at again once the later ones are stored, since they may repeat it.
        operation.turn_came_at = timezone.now()
    return reason
