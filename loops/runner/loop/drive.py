"""The loop's scheduler: answer every call of the last round, then ask the model again.

Calls are answered in the order in which they were proposed. So when one must wait, the whole task is parked, and a
later worker carries on from what is stored. The loop never returns: it ends with `Released`, when the task waits or has
ended.
"""

from loops.core.budget import Stop
from loops.core.vocabulary import State, Status, StopReason
from loops.models import AgentSnapshot, Round
from loops.models.transcript import attach_proposals, operation_of, result_of
from loops.runner import messages, reads
from loops.runner.loop.ask import ask
from loops.runner.loop.copies import load_history
from loops.runner.loop.history import History
from loops.runner.run import Overtaken, Run, Waiting
from loops.runner.writes.dispatch import dispatch, refresh, refresh_is_due
from loops.runner.writes.propose import propose
from loops.runner.writes.reconcile import reconcile


def drive(run: Run) -> None:
    if last := run.task.rounds.order_by("number").last():
        _answer_calls(run, last)
    setup = AgentSnapshot.of(run.agent)
    history = History(run.agent, run.task, load_history(run.task), is_sent=True)
    while True:
        run.yield_if_interrupted()
        run.step_aside_unless_model_may_be_asked()
        if run.task.has_waiting_messages:
            _hear_messages(run, history)
        if run.task.is_eval:
            _stop_if_its_eval_has(run)
        if round_ := ask(run, history, setup):
            reads.run_reads(run, reads.next_reads(round_.proposed), reads.first_wave(run, round_.proposed))
            if not all(map(result_of, round_.proposed)):
                _answer_calls(run, round_)
            history.add(round_)


def _answer_calls(run: Run, round_: Round) -> None:
    """Give every call of the round its result.

    People and other processes change these calls too, so each step starts from what is stored.
    """
    while True:
        if run.unsaved:
            run.save()
        attach_proposals([round_], round_.proposals.select_related("result", "operation"))
        if all(map(result_of, round_.proposed)):
            return
        run.yield_if_interrupted()
        try:
            _take_next_step(run, round_)
        except Overtaken:
            continue
        except Waiting as waiting:
            run.park(waiting.status, waiting.due_at, waiting.detail)


def _take_next_step(run: Run, round_: Round) -> None:
    unanswered = [proposal for proposal in round_.proposed if result_of(proposal) is None]
    if next_reads := reads.next_reads(unanswered):
        reads.run_reads(run, next_reads)
        return
    operation = operation_of(unanswered[0])
    if operation is None:
        propose(run, [proposal for proposal in unanswered if proposal.kind != "read"])
        return
    for open_write in filter(None, map(operation_of, unanswered)):
        open_write.task = run.task
        if refresh_is_due(open_write):
            refresh(run, open_write)
            return
    match operation.state:
        case State.PENDING:
            run.wait(Status.AWAITING_APPROVAL)
        case State.APPROVED:
            dispatch(run, operation)
        case State.UNKNOWN:
            reconcile(run, operation)
        case state:
            raise RuntimeError(f"{operation.pk} is {state}, yet its call has no result and no tool is running.")


def _hear_messages(run: Run, history: History) -> None:
    with run.progress():
        run.store_results()
        delivered = messages.deliver(run.task)
    run.restart_clock()
    for message in delivered:
        history.add(message)


def _stop_if_its_eval_has(run: Run) -> None:
    """Stop an eval's fork if the eval was stopped, or has reached its cost cap."""
    if not hasattr(run.task, "trial"):  # Its case has been deleted.
        return
    if why := run.task.trial.reason_to_stop():
        run.stop(Stop(StopReason.CANCELLED, why))
