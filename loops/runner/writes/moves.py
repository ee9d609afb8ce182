"""Store an operation's moves. `decide`, `dispatch` and `outcomes` say which move to make, and why.

A move is one conditional update, which fails if the operation's state or digest is no longer what was read. Its audit
entry, its allowance's total and its webhooks are stored in the same transaction, so none of them can disagree with it.
After the commit, the writes that were waiting on its subject are woken.
"""

import logging
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from loops.audit import log as audit
from loops.audit.signatures import Signature
from loops.core import results
from loops.core.results import Result
from loops.core.transitions import IllegalMove, Move, after
from loops.core.vocabulary import OPEN, SENT, UNDER_WAY, State, Status
from loops.models import SYSTEM, AnyActor, Decision, Operation, Origin, Task, ToolResult, Verdict
from loops.models.plain_sql import update_where
from loops.models.prepared import Prepared, given
from loops.models.review import Review
from loops.models.task_locks import require_locked
from loops.policy.plainly_new import OBJECTIONS
from loops.runner import signals
from loops.runner.gate import ready
from loops.runner.scheduling import broker
from loops.runner.writes import ledger

log = logging.getLogger(__name__)
_MOST_REFRESHED = 100  # After one write. The check before dispatch catches any others.
_OF_TASK = Prepared(
    lambda: Operation.objects.select_related("proposal").filter(
        task=given(Operation, "task"), pk=given(Operation, "id")
    )
)


def read_operation(task: Task, operation_id: str) -> Operation:
    """Read one of a locked task's operations, which nobody else can then change."""
    require_locked(task.pk)
    operation = _OF_TASK.get(task=task.pk, id=operation_id)
    operation.task = task
    return operation


def record_decision(
    operation: Operation,
    verdict: Verdict,
    actor: AnyActor,
    note: str = "",
    warnings: str = "",
    signature: Signature | None = None,
) -> None:
    """Record a decision on the present terms, before the move that follows from it.

    Only an approval has `warnings` or a `signature`.
    """
    require_locked(operation.task_id)
    decision = Decision(operation=operation, revision=operation.revision, digest=operation.digest, verdict=verdict)
    if account := actor.account:
        decision.account = account
        decision.credential = actor.credential
        decision.note = note
        decision.roles, decision.teams, decision.groups = account.roles, account.teams, account.groups
    decision.warnings = warnings
    decision.signature = signature
    decision.save()
    if verdict in OBJECTIONS:
        operation.task.note_objection(OBJECTIONS[verdict])
    audit.decided(decision, actor)


def answer_call(operation: Operation, result: Result, *, ran: bool = False) -> None:
    """Give the operation's call its one result. With `ran`, the tool has just returned it, and is timed."""
    seconds = None
    if ran and operation.dispatched_at:
        seconds = (timezone.now() - operation.dispatched_at).total_seconds()
    told = result.after_edit(operation.arguments) if operation.edited else result
    stored = ToolResult.of(operation.proposal, told, seconds=seconds)
    stored.save(force_insert=True)
    stored.save_pictures(operation.task)
    operation.task.note_sensitive([results.from_the_tool(result.outcome, result.text)])


def move(
    operation: Operation,
    how: Move,
    actor: AnyActor = SYSTEM,
    guard: Q | None = None,
    notifies: bool = True,
    **changes: Any,
) -> None:
    """Make a legal move, and store these other `changes` with it. Raises IllegalMove unless `guard` holds."""
    was = operation.state
    state = after(was, how)
    changes["state"] = state
    changes["logged_keys"] = ""  # This move's audit entry has the keys as they are now.
    has_spend = operation.allowance and (operation.by_policy or changes.get("by_policy"))
    was_answered = state in SENT - OPEN and (state != was or "contradicted" in changes)
    if state not in OPEN or state == State.PENDING:
        changes["claim"] = None  # This releases the hold on its subject.
    if state != State.PENDING:
        changes["escalate_at"] = None
    if actor.by_token:
        changes["by_token"] = True
    note(operation, guard, **changes)
    if has_spend:
        ledger.follow(operation)
    if was_answered:
        transaction.on_commit(lambda: _ask_for_refresh(operation), robust=True)
    announce(operation, how, actor, was, notifies)
    ready.note_move(operation, was)


def note(operation: Operation, guard: Q | None = None, **changes: Any) -> None:
    """Change some columns, if the operation is still as it was read. Raises IllegalMove if it is not.

    Called by itself it makes no audit entry, so it is only for bookkeeping, such as holds and the times of hooks.
    """
    require_locked(operation.task_id)
    unchanged = {"id": operation.pk, "state": operation.state, "digest": operation.digest}
    if guard:
        is_changed = Operation.objects.filter(guard, **unchanged).update(**changes) > 0
    else:
        is_changed = update_where(Operation, unchanged, changes) is not None
    if not is_changed:
        raise IllegalMove(f"{operation.pk} is no longer as it was read")
    releases_hold = operation.claim and changes.get("claim", operation.claim) is None
    if releases_hold:
        column = "subject_key" if operation.subject_key else "repeat_key"
        freed = {column: operation.hold_key}
        transaction.on_commit(lambda: wake_approved_writes(**freed), robust=True)
    for name, value in changes.items():
        setattr(operation, name, value)


def announce(operation: Operation, how: Move | None, actor: AnyActor, was: str = "", notifies: bool = True) -> None:
    """Tell the audit log and all listeners of a move. `how` is None when the operation is proposed."""
    require_locked(operation.task_id)
    if operation.state == State.PENDING:
        note_who_is_awaited(operation)
    audit.operation_changed(operation, how, actor, was)
    signals.operation_changed.send(Operation, operation=operation, move=how, actor=actor, notifies=notifies)
    log.info("operation=%s tool=%s move=%s state=%s", operation.pk, operation.tool, how or "propose", operation.state)


def note_who_is_awaited(operation: Operation) -> None:
    """Store what policy says of a pending operation, so that the inbox and the escalation job can query it."""
    review = Review(operation)
    groups = review.quorum.open_to
    open_to = "" if groups is None else f" {' '.join(groups)} "
    escalate_at = min(review.escalations().values(), default=None)
    if (open_to, escalate_at) != (operation.open_to, operation.escalate_at):
        note(operation, open_to=open_to, escalate_at=escalate_at)


def wake_approved_writes(**which: Any) -> None:
    """Wake the tasks of the approved writes that match this filter, because what held them back is gone.

    It locks each of those tasks in turn, so it must run outside any transaction.
    """
    waiting = Operation.objects.filter(state=State.APPROVED, **which)
    # A session may wait for a person about one write while another is ready to go.
    ready = Q(status__in=[Status.QUEUED, Status.RUNNING]) | Q(origin=Origin.GATE, status__in=UNDER_WAY)
    agents = dict(waiting.order_by("id").values_list("task_id", "task__agent"))
    for task_id, agent in agents.items():
        with Task.locked(task_id):
            waiting.filter(task=task_id).update(queued_at=None)
            is_woken = Task.objects.filter(ready, pk=task_id).update(due_at=timezone.now())
        if is_woken:
            broker.wake(task_id, agent, write=True)


def _ask_for_refresh(answered: Operation) -> None:
    """Wake the tasks whose requests wait for people on this write's subject, so that `dispatch.refresh` runs."""
    waiting = answered.on_same_subject().filter(state=State.PENDING)
    for task_id in dict.fromkeys(waiting.values_list("task_id", flat=True)[:_MOST_REFRESHED]):
        with Task.locked(task_id) as task:
            now = timezone.now()
            is_woken = waiting.filter(task=task).update(retry_at=now)
            if is_woken:
                Task.objects.filter(pk=task_id).update(due_at=now, updated_at=now)
        if is_woken:
            broker.wake(task_id, task.agent)
