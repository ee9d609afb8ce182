"""Give every call of a round its result, in the order in which they were proposed."""

from contextlib import suppress

from loops.core.vocabulary import State, Status
from loops.models import Round
from loops.models.transcript import attach_proposals, operation_of, result_of
from loops.runner import reads
from loops.runner.run import Run
from loops.runner.writes import refresh
from loops.runner.writes.dispatch import Overtaken, dispatch
from loops.runner.writes.propose import propose
from loops.runner.writes.reconcile import reconcile


def answer_calls(run: Run, round_: Round) -> None:
    """People and other processes change these calls too, so each step starts from what is stored."""
    while True:
        if run.unsaved:
            run.save()
        attach_proposals([round_], round_.proposals.select_related("result", "operation"))
        if all(map(result_of, round_.proposed)):
            return
        run.yield_if_interrupted()
        with suppress(Overtaken):
            _step(run, round_)


def _step(run: Run, round_: Round) -> None:
    unanswered = [proposal for proposal in round_.proposed if result_of(proposal) is None]
    if next_reads := reads.next_reads(unanswered):
        return reads.run_reads(run, next_reads)
    operation = operation_of(unanswered[0])
    if operation is None:
        return propose(run, [proposal for proposal in unanswered if proposal.kind != "read"])
    for waiting in filter(None, map(operation_of, unanswered)):
        waiting.task = run.task
        if refresh.is_due(waiting):
            return refresh.refresh(run, waiting)
    match operation.state:
        case State.PENDING:
            return run.wait(Status.AWAITING_APPROVAL)
        case State.APPROVED:
            return dispatch(run, operation)
        case State.UNKNOWN:
            return reconcile(run, operation)
    raise RuntimeError(f"{operation.pk} is {operation.state}, yet its call has no result and no tool is running.")
