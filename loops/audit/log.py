"""Append to the audit log.

Call each function in the transaction that makes the change it records. Take every other lock first, because the lock on
the log's head is held until the commit and every other writer waits for it.
"""

from typing import Any

from django.db import connection
from django.utils import timezone

from loops.audit import facts, transcripts
from loops.audit.chain import Link, canonical, keyed, sha256, stamp
from loops.audit.models import Head
from loops.core.transitions import Move
from loops.models import AnyActor, Decision, Operation, Task
from loops.models.allowances import AllowanceSecret

# Plain SQL, since every write in the installation takes its turn on these three statements.
_READ_HEAD = "SELECT length, digest FROM audit_head WHERE id = 1"
_INSERT = f"INSERT INTO audit_entry ({', '.join(Link._fields)}, digest) VALUES ({'%s, ' * len(Link._fields)}%s)"
_MOVE_HEAD = "UPDATE audit_head SET length = %s, digest = %s WHERE id = 1"


def operation_changed(operation: Operation, move: Move | None, actor: AnyActor, was: str) -> None:
    """Log an operation's move, which is None when it is proposed. `was` is the state in which its row was found."""
    said = facts.of_terms(operation, operation) | facts.of_progress(operation) | {"tool_ended": operation.tool_ended}
    said["was"] = was
    if move is None:
        said |= facts.of_proposal(operation)
    if move == Move.APPROVE and operation.by_policy and operation.allowance:
        said["spend"] = facts.of_spend(AllowanceSecret.objects.get().secret, operation.spend)
    if move in (None, Move.EDIT, Move.ASK_AGAIN, Move.WITHDRAW):
        said["revised"] = facts.of_revision(operation, operation.revisions.get(revision=operation.revision))
    record(f"operation.{move or 'propose'}", actor, task=operation.task_id, operation=operation.pk, **said)


def decided(decision: Decision, actor: AnyActor) -> None:
    """Log a decision. Call it before the operation moves, while its terms are still those that were shown."""
    operation = decision.operation
    said = facts.of_decision(operation, decision) | {"preview": keyed(*facts.shown(operation, operation))}
    record("decision", actor, task=operation.task_id, operation=operation.pk, **said)


def task_ended(task: Task, actor: AnyActor) -> None:
    record("task.end", actor, task=task.pk, **transcripts.of_ending(task), **_transcript(task))


def staff_message_added(task: Task, actor: AnyActor) -> None:
    """Log that staff have added a message to a task that has ended, and that stays ended."""
    record("task.staff_message", actor, task=task.pk, **_transcript(task))


def _transcript(task: Task) -> facts.Facts:
    items = transcripts.load([task.pk])[task.pk]
    length = transcripts.length_of(items)
    (transcript,) = transcripts.digests(task, items, [length])
    return transcript | transcripts.of_undelivered(task, items, length, len(items) - length)


def record(kind: str, actor: AnyActor, **said: Any) -> None:
    """Append an entry. The keywords are its facts, which may be ids, names and decisions, but never content.

    The keywords `task` and `operation` are stored in columns of their own, so that entries can be found by them.
    """
    if not connection.in_atomic_block:
        raise RuntimeError("An entry must be committed with the change that it records.")
    task_id = _id(said.pop("task", ""))
    operation_id = _id(said.pop("operation", ""))
    with connection.cursor() as cursor:
        if connection.features.has_select_for_update:
            cursor.execute(f"{_READ_HEAD} FOR UPDATE")
        else:
            cursor.execute(_READ_HEAD)
        row = cursor.fetchone()
        if row is None:  # This is the first entry, so the head has yet to be created.
            head = Head.locked()
            row = head.length, head.digest
        length, previous = row
        link = Link(
            number=length + 1,
            time=str(stamp(timezone.now())),
            kind=kind,
            actor=actor.name,
            credential=actor.credential,
            task=task_id,
            operation=operation_id,
            facts=canonical(said | {"version": facts.VERSION}),
        )
        digest = sha256(link.line(previous))
        cursor.execute(_INSERT, [*link, digest])
        cursor.execute(_MOVE_HEAD, [link.number, digest])


def _id(given: object) -> str:
    """Return the id, or nothing if it does not look like one. A refused request may have asked for any text."""
    text = str(given or "")
    return text if len(text) <= 32 and text.isascii() and text.isidentifier() else ""
