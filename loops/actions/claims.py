"""What an outside agent does with a write that it runs itself: claim it, and then report how it ended.

A claim takes three steps, because only the session's worker dispatches. `claim` asks that worker, the caller's request
waits until `is_answered`, and `outcome` says whether the write was dispatched to this caller.
"""

from typing import NamedTuple

from django.utils import timezone

from loops.actions import calls
from loops.actions.errors import Conflict
from loops.core.vocabulary import State
from loops.models import Actor, GateCall, Operation, WriteSwitch
from loops.models.transcript import operation_of
from loops.runner import tasks
from loops.runner.gate import claims, intake, ready, send_order
from loops.runner.invoke import Crashed, Ending
from loops.runner.writes import moves, restore_guard

UNKNOWN = Crashed("", under_way=True)


class Claim(NamedTuple):
    """A claim that has been asked for. The request waits at most `seconds` for its answer."""

    call: GateCall
    claimant: str
    seconds: float


def claim(actor: Actor, call_id: str) -> Claim:
    call = calls.find(actor, call_id)
    operation_id = _callers_write(call).pk
    with tasks.locked(call.proposal.task_id) as task:
        operation = moves.read_operation(task, operation_id)
        ready.unlist_claimable(operation)
        if not WriteSwitch.is_paused() and send_order.is_claimable(operation, intake.open_calls(task.pk)):
            return Claim(call, claims.ask(task, operation), claims.seconds_to_answer(operation))
    raise Conflict(_why_not(operation))  # It is raised after the commit, so that the write will be listed again.


def is_answered(claim: Claim) -> bool:
    waiting = GateCall.objects.filter(claimant=claim.claimant, proposal__operation__state=State.APPROVED)
    return not waiting.filter(pk=claim.call.pk).exists()


def outcome(claim: Claim) -> Operation:
    """Return the operation if it was dispatched to this claimant. Otherwise refuse, and see that it never will be."""
    with tasks.locked(claim.call.proposal.task_id) as task:
        claims.drop(task, pk=claim.call.pk, claimant=claim.claimant)
        operation = moves.read_operation(task, claim.call.proposal.operation.pk)
        is_ours = GateCall.objects.filter(pk=claim.call.pk, claimant=claim.claimant).exists()
        is_granted = is_ours and operation.state == State.DISPATCHED
        if is_granted:  # The worker notes it too, but the caller must not be able to start before that is done.
            restore_guard.note_dispatch(operation)
    if not is_granted:
        raise Conflict(_why_not(operation))
    return operation


def report(actor: Actor, call_id: str, ending: Ending) -> None:
    """Record how the write ended. However late a report comes, it is what the tool said."""
    call = calls.find(actor, call_id)
    operation_id = _callers_write(call).pk
    with tasks.locked(call.proposal.task_id) as task:
        operation = moves.read_operation(task, operation_id)
        if operation.dispatched_at is None:
            raise Conflict("This call has not been claimed, so there is nothing to report.")
        if not claims.hear_report(task, operation, ending):
            raise Conflict("Another outcome has already been reported for this call.")


def _callers_write(call: GateCall) -> Operation:
    operation = operation_of(call.proposal)
    if operation and operation.by_caller:
        return operation
    raise Conflict("Only a by_caller write that has been approved is claimed and reported on.")


def _why_not(operation: Operation) -> str:
    if operation.dispatched_at:
        return "This call has already been claimed. Do not run it."
    if operation.state != State.APPROVED:
        return f"This call cannot be claimed: it is {operation.state.replace('_', ' ')}."
    if operation.expires_at <= timezone.now():
        return "This call cannot be claimed: it has expired."
    if pause := WriteSwitch.why_paused():
        return f"{pause} Claim it again later."
    if operation.retry_at:
        return "The check before sending failed. Claim it again shortly."
    return "Another write or claim came first, or no worker is running. Claim it again shortly."
