"""Append to the audit log."""

from typing import Any

from django.utils import timezone

from loops.audit.models import Entry, Head
from loops.core import jsontext
from loops.core.digests import digest
from loops.core.transitions import Move
from loops.models import Actor, Decision, Operation, Task


def operation_changed(operation: Operation, move: Move | None, actor: Actor | None) -> None:
    """`move` is None when the operation is put up."""
    record(f"operation.{move or 'propose'}", actor, operation=operation.pk, state=operation.state)


def decided(decision: Decision, actor: Actor | None) -> None:
    record("decision", actor, operation=decision.operation_id, verdict=decision.verdict, digest=decision.digest)


def task_ended(task: Task, actor: Actor | None) -> None:
    record("task.end", actor, task=task.pk, stop_reason=task.stop_reason)


def record(kind: str, actor: Actor | None, **facts: Any) -> None:
    """Facts are ids, names and decisions, never content. No actor: the engine, or a command on the server."""
    head = Head.objects.select_for_update().get_or_create(pk=1)[0]
    who = {"actor": actor.name, "credential": actor.credential} if actor else {}
    text = jsontext.dumps({"time": timezone.now().isoformat(), **who, **facts}, sort_keys=True)
    head.length += 1
    head.digest = digest([head.digest, head.length, kind, text])
    Entry.objects.create(number=head.length, kind=kind, facts=text, digest=head.digest)
    head.save()
