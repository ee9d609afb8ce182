"""Write an event's deliveries in the transaction of the change itself, so that neither exists without the other."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.dispatch import receiver
from django.utils import timezone

from loops.core.transitions import Move
from loops.models import Operation, Task
from loops.outbox.addresses import Channel
from loops.outbox.models import Delivery, Event, Progress
from loops.runner import signals


@receiver(signals.task_ended)
def _task_ended(task: Task, **_: Any) -> None:
    if settings.OUTBOX_ADDRESSES and not task.is_fork:
        rounds = task.rounds.count()
        facts = {"status": task.status, "stop_reason": task.stop_reason, "rounds": rounds}
        _post(Event.TASK_ENDED, [Channel.WEBHOOK], task, facts=facts)


@receiver(signals.operation_changed)
def _operation_changed(operation: Operation, move: Move | None, **_: Any) -> None:
    if not settings.OUTBOX_ADDRESSES:
        return
    about = {"operation": operation, "facts": {"revision": operation.revision}}
    if move in (Move.APPROVE, Move.REJECT, Move.EDIT, Move.EXPIRE, Move.CANCEL):
        Delivery.objects.filter(
            operation=operation, event=Event.REMINDER, progress=Progress.WAITING, attempts=0
        ).delete()
    if move == Move.DOUBT:
        _post(Event.OUTCOME_UNKNOWN, Channel, operation.task, **about)
    elif move in (None, Move.EDIT, Move.ASK_AGAIN) and operation.approvals_needed:
        _post(Event.APPROVAL_NEEDED, Channel, operation.task, **about)
        notice = min(timedelta(seconds=settings.REMIND_SECONDS), (operation.expires_at - timezone.now()) / 2)
        _post(Event.REMINDER, [Channel.NOTIFICATION], operation.task, due_at=operation.expires_at - notice, **about)


def _post(event: Event, channels: Iterable[Channel], task: Task, **columns: Any) -> None:
    Delivery.objects.bulk_create(
        Delivery(event=event, channel=address.channel, address=address.name, task=task, **columns)
        for address in settings.OUTBOX_ADDRESSES
        if address.channel in channels and address.hears(task.team)
    )
