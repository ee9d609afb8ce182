"""The one place where an operation is written. `operations` and `outcomes` say which move to make, and why.

Call everything here with the operation's task locked, and the operation read under that lock.
"""

import logging
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from loops.audit import log as audit
from loops.core import results
from loops.core.results import Result
from loops.core.transitions import IllegalMove, Move, after
from loops.core.vocabulary import OPEN, SENT, State
from loops.models import SYSTEM, AnyActor, Decision, Operation, Task, ToolResult, Verdict
from loops.models.plain_sql import update_where
from loops.models.prepared import Prepared, given
from loops.models.review import Review
from loops.policy.plainly_new import OBJECTIONS
from loops.runner import signals
from loops.runner.writes import ledger

log = logging.getLogger(__name__)
_OF_TASK = Prepared(
    lambda: Operation.objects.select_related("proposal").filter(
        task=given(Operation, "task"), pk=given(Operation, "id")
    )
)


def read_operation(task: Task, operation_id: str) -> Operation:
    operation = _OF_TASK.get(task=task.pk, id=operation_id)
    operation.task = task
    return operation


def record_decision(
    operation: Operation, verdict: Verdict, actor: AnyActor, note: str = "", warnings: str = ""
) -> None:
    """Record a decision on the present terms, before the move that follows from it. An approval has `warnings`."""
    decision = Decision(operation=operation, revision=operation.revision, digest=operation.digest, verdict=verdict)
    if account := actor.account:
        decision.account, decision.credential, decision.note = account, actor.credential, note
        decision.roles, decision.teams, decision.groups = account.roles, account.teams, account.groups
    decision.warnings = warnings
    decision.save()
    if verdict in OBJECTIONS:
        operation.task.note_objection(OBJECTIONS[verdict])
    audit.decided(decision, actor)


def answer_call(operation: Operation, result: Result, *, ran: bool = False) -> None:
    """Give the operation's call its one result. `ran`: the tool itself has just returned it."""
    seconds = (timezone.now() - operation.dispatched_at).total_seconds() if ran and operation.dispatched_at else None
    told = result.after_edit(operation.arguments) if operation.edited else result
    ToolResult.of(operation.proposal, told, seconds=seconds).save(force_insert=True)
    operation.task.note_sensitive([results.from_the_tool(result.outcome, result.text)])


def move(
    operation: Operation,
    how: Move,
    actor: AnyActor = SYSTEM,
    guard: Q | None = None,
    notifies: bool = True,
    **changes: Any,
) -> None:
    was = operation.state
    changes["logged_keys"] = ""  # This move's entry has the keys as they are.
    changes["state"] = state = after(was, how)
    has_spend = operation.allowance and (operation.by_policy or changes.get("by_policy"))
    has_news = state in SENT - OPEN and (state != was or "contradicted" in changes)
    if state not in OPEN or state == State.PENDING:
        changes["claim"] = None
    if state != State.PENDING:
        changes["escalate_at"] = None
    if actor.by_token:
        changes["by_token"] = True
    note(operation, guard, **changes)
    if has_spend:
        ledger.follow(operation)
    if has_news:
        transaction.on_commit(lambda: signals.write_answered.send(Operation, operation=operation), robust=True)
    announce(operation, how, actor, was, notifies)


def note(operation: Operation, guard: Q | None = None, **changes: Any) -> None:
    """One conditional update. Alone, it is for the scheduling of hooks and claims, which the log does not follow."""
    unchanged = {"id": operation.pk, "state": operation.state, "digest": operation.digest}
    if guard:
        is_changed = Operation.objects.filter(guard, **unchanged).update(**changes) > 0
    else:
        is_changed = update_where(Operation, unchanged, changes) is not None
    if not is_changed:
        raise IllegalMove(f"{operation.pk} is no longer as it was read")
    if operation.claim and changes.get("claim", operation.claim) is None:
        column = "subject_key" if operation.subject_key else "repeat_key"
        freed = {column: operation.hold_key}
        transaction.on_commit(lambda: signals.subject_freed.send(Operation, which=freed), robust=True)
    for name, value in changes.items():
        setattr(operation, name, value)


def announce(operation: Operation, how: Move | None, actor: AnyActor, was: str = "", notifies: bool = True) -> None:
    """`how` is None when the operation is proposed."""
    if operation.state == State.PENDING:
        note_who_is_awaited(operation)
    audit.operation_changed(operation, how, actor, was)
    signals.operation_changed.send(Operation, operation=operation, move=how, notifies=notifies)
    log.info("operation=%s tool=%s move=%s state=%s", operation.pk, operation.tool, how or "propose", operation.state)


def note_who_is_awaited(operation: Operation) -> None:
    """Store what policy says of a pending operation, so that the inbox and the escalation job can query it."""
    review = Review(operation)
    groups = review.places.open_to
    open_to = "" if groups is None else f" {' '.join(groups)} "
    escalate_at = min(review.escalations().values(), default=None)
    if (open_to, escalate_at) != (operation.open_to, operation.escalate_at):
        note(operation, open_to=open_to, escalate_at=escalate_at)
