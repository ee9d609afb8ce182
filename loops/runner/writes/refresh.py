"""When a write has been answered, work out anew what the requests that wait on its subject would do.

Otherwise a person would approve a stale effect, only to be asked again by the check before dispatch. That check still
stands behind this, so nothing unsafe follows if a refresh is lost in a crash.
"""

from typing import Any

from django.dispatch import receiver
from django.utils import timezone

from loops.core.results import Result
from loops.core.vocabulary import State
from loops.models import Operation
from loops.models.review import Review
from loops.runner import signals, tasks
from loops.runner.run import BaseRun
from loops.runner.writes import hooks, moves, operations, recheck
from loops.runner.writes.dispatch import locked_if_unchanged

_AT_ONCE = 100


@receiver(signals.write_answered)
def _ask_for_refresh(operation: Operation, **_: Any) -> None:
    waiting = operation.on_same_subject().filter(state=State.PENDING)
    for task_id in dict.fromkeys(waiting.values_list("task_id", flat=True)[:_AT_ONCE]):
        with tasks.locked(task_id) as task:
            if waiting.filter(task=task).update(retry_at=timezone.now()):
                tasks.resume(task)


def is_due(operation: Operation) -> bool:
    return operation.state == State.PENDING and operation.retry_at is not None


def refresh(run: BaseRun, operation: Operation) -> None:
    """If a hook cannot answer, the request stays as it is, and the check before dispatch decides."""
    with locked_if_unchanged(run, operation):
        moves.note(operation, retry_at=None)
    tool = hooks.declared_tool(run.agent, operation)
    if tool is None:
        return
    assessed = hooks.assess_stored(tool, operation)
    run.restart_clock()
    with locked_if_unchanged(run, operation):
        match assessed:
            case Result() as refusal:
                operations.cancel(operation, refusal, refusal.message)
            case (_, assessment) if reason := recheck.change_of_terms(operation, assessment, Review(operation)):
                operations.ask_again(operation, reason, assessment)
            case _:
                return
        tasks.resume(run.task)
