"""Writes that the caller runs itself: it claims one, runs it, and reports how it ended.

A claim does not dispatch anything. It only asks the session's worker to do so, so the checks, the lease and the
conditional update are those of every other write. Whoever is the claimant when the dispatch commits is given the
arguments.

`ask`, `drop` and `hear_report` serve the caller's requests, with the task locked. The rest are the worker's steps.
"""

import secrets
from contextlib import suppress

from loops.core.digests import digest
from loops.core.results import Acceptance, Result
from loops.core.vocabulary import State
from loops.models import GateCall, Operation, Task
from loops.runner import invoke, tasks
from loops.runner.gate.job import Job
from loops.runner.invoke import Ending
from loops.runner.run import Overtaken, Waiting
from loops.runner.writes import moves, outcomes
from loops.runner.writes.dispatch import dispatch, locked_if_unchanged, release_subject

_SECONDS_TO_START = 30  # For a worker to take the claim up. Its hooks get the tool's timeout on top.
_LONGEST_WAIT_SECONDS = 270


def seconds_to_answer(operation: Operation) -> float:
    return min(_SECONDS_TO_START + operation.timeout, _LONGEST_WAIT_SECONDS)


def ask(task: Task, operation: Operation) -> str:
    """Store a claim, wake the session's worker, and return the new claimant's id.

    It replaces a claim that still waits, since that one's caller may be gone.
    """
    claimant = secrets.token_hex(16)
    until = invoke.in_seconds(seconds_to_answer(operation))
    GateCall.objects.filter(proposal_id=operation.proposal_id).update(claimant=claimant, claim_until=until)
    tasks.resume(task)
    return claimant


def drop(task: Task, **which: object) -> None:
    """Drop the session's waiting claims that match `which`. A claim that was granted stays."""
    waiting = GateCall.objects.filter(proposal__task=task, proposal__operation__dispatched_at=None, **which)
    if waiting.exclude(claimant="").update(claimant="", claim_until=None):
        tasks.resume(task)


def answer(job: Job, operation: Operation) -> None:
    """Try once to dispatch a claimed write. If it must wait, the claim is dropped, and the caller claims again."""
    with suppress(Waiting, Overtaken):
        dispatch(job, operation)
    let_go(job, operation)


def let_go(job: Job, operation: Operation) -> None:
    """Drop the write's claim, and its hold too: a write that nobody is claiming must not hold its subject."""
    with job.locked():
        current = moves.read_operation(job.task, operation.pk)
        if current.state == State.APPROVED:
            release_subject(current)
        drop(job.task, proposal_id=operation.proposal_id)


def give_up_on(job: Job, operation: Operation) -> None:
    """Make the outcome unknown, because the caller has not reported by the deadline."""
    with locked_if_unchanged(job, operation):
        outcomes.doubt(operation, f"The outside agent claimed it, and did not report within {operation.timeout:g} s.")
        tasks.resume(job.task)


def hear_report(task: Task, operation: Operation, ending: Ending) -> bool:
    """Record what the caller says came of its write. Return False if that disagrees with an earlier report.

    A caller may say "unknown", then "accepted", and then how the write ended. It may leave out either of the first two,
    and may repeat a report.
    """
    call = operation.proposal.gate
    setup = operation.proposal.round.setup
    assert setup
    result = outcomes.result_of_ending(ending, setup.budget.result_bytes)
    if result is None:
        if operation.state == State.DISPATCHED:
            outcomes.doubt(operation, "The outside agent ran it, and reported that it does not know what came of it.")
            tasks.resume(task)
        return not (call.acceptance_digest or call.report_digest)
    said = _digest_of_report(task, result)
    if said in (call.acceptance_digest, call.report_digest):
        return True
    is_acceptance = isinstance(result, Acceptance)
    if call.report_digest or (is_acceptance and call.acceptance_digest):
        return False
    if is_acceptance:
        GateCall.objects.filter(pk=call.pk).update(acceptance_digest=said)
    else:
        GateCall.objects.filter(pk=call.pk).update(report_digest=said)
    outcomes.record_tool_result(operation, result)
    tasks.resume(task)
    return True


def _digest_of_report(task: Task, result: Result) -> str:
    """Digests are stored, so the fields are named here: one that is added to `Result` must not change them."""
    said: dict[str, object] = {
        "outcome": result.outcome,
        "text": result.text,
        "code": result.code,
        "trace": result.trace,
    }
    if isinstance(result, Acceptance):
        said |= {"reference": result.reference, "within": result.within}
    return digest([task.salt, said])
