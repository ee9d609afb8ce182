"""Write an event's deliveries in the transaction of the change itself, so that neither exists without the other."""

from collections.abc import Collection, Iterable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import Exists, OuterRef
from django.dispatch import receiver
from django.utils import timezone

from loops.core.transitions import Move
from loops.core.vocabulary import State
from loops.models import Operation, Task
from loops.models.review import Review
from loops.outbox.addresses import Channel
from loops.outbox.deliveries import KEPT_FOR
from loops.outbox.models import Delivery, Event, Progress
from loops.runner import signals, tasks

_ENDINGS = (Move.SUCCEED, Move.FAIL, Move.ACCEPT, Move.REJECT, Move.SEND_BACK, Move.EXPIRE, Move.CANCEL)


@receiver(signals.task_ended)
def _task_ended(task: Task, **_: Any) -> None:
    if settings.OUTBOX_ADDRESSES and not task.is_fork:
        rounds = task.rounds.count()
        facts = {"status": task.status, "stop_reason": task.stop_reason, "rounds": rounds}
        _post(Event.TASK_ENDED, [Channel.WEBHOOK], task, facts=facts)


@receiver(signals.operation_changed)
def _operation_changed(operation: Operation, move: Move | None, notifies: bool, **_: Any) -> None:
    if not settings.OUTBOX_ADDRESSES:
        return
    about = {"operation": operation, "facts": {"revision": operation.revision}}
    if not notifies:  # Nobody is told anew, so what has yet to be sent about the last revision is now about this one.
        asking = Delivery.objects.filter(operation=operation, event__in=[Event.APPROVAL_NEEDED, Event.REMINDER])
        asking.filter(progress=Progress.WAITING, facts__revision=operation.revision - 1).update(facts=about["facts"])
        return
    if move not in (None, Move.ENDORSE, Move.ESCALATE):
        reminders = Delivery.objects.filter(operation=operation, event=Event.REMINDER)
        reminders.filter(progress=Progress.WAITING, attempts=0).delete()
    task = operation.task
    quorum = Review(operation).quorum
    if task.is_session and move in _ENDINGS:  # The caller may no longer be waiting, and would not learn of the end.
        ended = {"revision": operation.revision, "state": operation.state}
        _post(Event.ENDED, [Channel.WEBHOOK], task, quorum.named_groups, operation=operation, facts=ended)
    if move == Move.DOUBT:
        _post(Event.OUTCOME_UNKNOWN, Channel, task, quorum.named_groups, **about)
    elif move in (Move.SUCCEED, Move.FAIL) and operation.accepted_at:
        channels = list(Channel) if operation.failed_late else [Channel.WEBHOOK]  # People are told only of a failure.
        _post(Event.SETTLED, channels, task, quorum.named_groups, **about)
    elif move == Move.HEAR_LATE and operation.contradicted and operation.is_unacknowledged:
        _post(Event.CONTRADICTED, Channel, task, quorum.named_groups, **about)
    elif move == Move.ESCALATE:
        wider = [group for need in quorum.open_needs for group in quorum.groups_for(need) if group in need.escalate_to]
        _post(Event.ESCALATED, Channel, task, wider, **about)
    elif move in (None, Move.EDIT, Move.ASK_AGAIN, Move.WITHDRAW) and operation.approvals_needed:
        asked = [group for need in quorum.open_needs for group in quorum.groups_for(need)]
        _post(Event.APPROVAL_NEEDED, Channel, task, asked, **about)
        notice = min(timedelta(seconds=settings.REMIND_SECONDS), (operation.expires_at - timezone.now()) / 2)
        _post(Event.REMINDER, [Channel.NOTIFICATION], task, asked, due_at=operation.expires_at - notice, **about)


def announce_overdue() -> None:
    """Announce the accepted writes that have become overdue. No row changes then, so every worker looks periodically.

    A write has been announced if it has such a delivery. Deliveries are kept only for a while, so writes that became
    overdue before that are passed over.
    """
    now = timezone.now()
    announced = Delivery.objects.filter(operation=OuterRef("pk"), event=Event.OVERDUE)
    overdue = Operation.objects.filter(~Exists(announced), state=State.ACCEPTED, task__erased_at=None)
    overdue = overdue.filter(overdue_at__range=(now - KEPT_FOR, now))
    for operation in overdue.select_related("task"):
        groups = Review(operation).quorum.named_groups
        if not any(address.hears(operation.team, groups) for address in settings.OUTBOX_ADDRESSES):
            continue
        with tasks.locked(operation.task_id) as task:
            if overdue.filter(pk=operation.pk).exists():
                _post(Event.OVERDUE, Channel, task, groups, operation=operation, facts={"revision": operation.revision})


def _post(event: Event, channels: Iterable[Channel], task: Task, groups: Collection[str] = (), **columns: Any) -> None:
    """Write a delivery of the event for each address of these channels that hears of this team and these groups."""
    Delivery.objects.bulk_create(
        Delivery(event=event, channel=address.channel, address=address.name, task=task, **columns)
        for address in settings.OUTBOX_ADDRESSES
        if address.channel in channels and address.hears(task.team, groups)
    )
