"""The loop: answer every call of the last round, in order, then ask the model again."""

import logging
import traceback
from contextlib import suppress

from django.db import connection

from loops.core.vocabulary import State, Status
from loops.models import Round, Setup
from loops.models.db import CONNECTION_LOST, release_connection
from loops.models.transcript import attach_proposals, load_transcript, operation_of, result_of
from loops.runner import leases, reads, served, tasks
from loops.runner.ask import ask
from loops.runner.dispatch import Overtaken, dispatch
from loops.runner.history import History
from loops.runner.put_up import put_up
from loops.runner.reconcile import reconcile
from loops.runner.run import Released, Run

log = logging.getLogger(__name__)


def work(task_id: str) -> None:
    """Carry a task on until it waits or ends. If it is not due, or is another worker's, nothing happens."""
    lease = leases.Lease(task_id)
    try:
        if not leases.draining.is_set() and (task := tasks.claim(task_id, lease.holder, list(served.agents()))):
            with leases.kept(lease):
                _drive_or_give_up(Run(task, served.agents()[task.agent], lease))
        release_connection()
    except CONNECTION_LOST as error:
        # The lease will run out, and the sweeper will pass the task on.
        log.warning("task=%s lost the database: %s", task_id, type(error).__name__)
        connection.close()


def _drive_or_give_up(run: Run) -> None:
    try:
        _drive(run)
    except Released:
        pass
    except CONNECTION_LOST:
        raise
    except Exception as error:
        # An exception's text may quote a prompt or a result, so it goes to the task's developers and not to the log.
        log.error("task=%s internal error: %s", run.task.pk, type(error).__name__)
        with tasks.locked(run.task.pk) as task:
            if task.holder == run.lease.holder:
                tasks.abandon(task, trace=traceback.format_exc())


def _drive(run: Run) -> None:
    if last := run.task.rounds.order_by("number").last():
        _answer_calls(run, last)
    setup, history = Setup.of(run.agent), History(run.agent, run.task, load_transcript(run.task))
    while True:
        run.yield_if_interrupted()
        if round_ := ask(run, history, setup):
            reads.run_reads(run, reads.next_reads(round_.proposed), reads.first_wave(run, round_.proposed))
            if not all(map(result_of, round_.proposed)):
                _answer_calls(run, round_)
            history.add(round_)


def _answer_calls(run: Run, round_: Round) -> None:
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
        return put_up(run, [proposal for proposal in unanswered if proposal.kind != "read"])
    operation.task = run.task
    match operation.state:
        case State.PENDING:
            return run.wait(Status.AWAITING_APPROVAL)
        case State.APPROVED:
            return dispatch(run, operation)
        case State.UNKNOWN:
            return reconcile(run, operation)
    raise RuntimeError(f"{operation.pk} is {operation.state}, yet its call has no result and no tool is running.")
