"""The one path of a new message.

However it arrives, a message takes away the approvals of every unsent write that was proposed before it. A write is
proposed, approved and dispatched under the same lock, so a message either does that or comes after the dispatch.

In our own loop a message is stored as waiting. It is delivered when no call is open, and then takes its place at the
transcript's end. A session's model runs elsewhere, so its messages wait for nothing.
"""

from collections.abc import Sequence

from django.utils import timezone

from loops import conversation
from loops.audit import log as audit
from loops.core import results
from loops.core.vocabulary import IN_DOUBT, UNDISPATCHED, Code
from loops.models import Actor, Message, Operation, Task, ToolResult
from loops.models.plain_sql import insert
from loops.models.task_locks import require_locked
from loops.policy.warnings import CUSTOMER_WROTE, MESSAGE_REFUSED, STAFF_WROTE
from loops.runner import tasks
from loops.runner.writes import decide, outcomes

_INTERRUPTED = results.refusal(Code.NOT_RUN, "The user interrupted with a new message, so this did not run.")


def receive(task: Task, message: Message, sender: Actor, *, interrupts: bool) -> None:
    """Act on a message that has just been stored, as waiting, in a task of our own loop."""
    tasks.note_waiting_messages(task, True)
    if task.has_ended:
        _after_the_end(task, message, sender)
    elif interrupts:
        _interrupt(task, sender)
    _take_effect(task, message)


def hear(session: Task, new: Sequence[Message]) -> None:
    """Store what a report or a recording has added to a session's conversation."""
    require_locked(session.pk)
    if not new:
        return
    for message in new:
        message.created_at = timezone.now()  # A recording's times come from the agent's clock.
    insert(new)
    session.note_sensitive(said=[message.text for message in new])
    written = [message for message in new if message.role == "user"]
    if written:
        _take_effect(session, max(written, key=lambda message: message.calls_before))


def hear_recordings(session: Task, *, patient: bool) -> None:
    """Store what the session's recordings have heard and the session has not.

    It takes the task's lock itself. `conversation.unheard_in_recordings` says what `patient` means.
    """
    if not conversation.unheard_in_recordings(session, patient=patient):
        return
    with tasks.locked(session.pk) as locked:
        if locked.is_under_way:
            hear(locked, conversation.unheard_in_recordings(locked, patient=patient))
            tasks.note_change(locked)


def note_refused(task: Task) -> None:
    """Take away approvals for a message that was past a limit. Nobody can read it, and it may say "Do not refund"."""
    tasks.note_missed_message(task)
    _clear_approvals(task, MESSAGE_REFUSED, task.requests)


def user_waits(task: Task) -> bool:
    return task.has_waiting_messages and task.messages.filter(waiting=True, role="user").exists()


def deliver(task: Task) -> list[Message]:
    """Move the waiting messages into the transcript, and return them. No call may be open."""
    if user_waits(task):
        outcomes.tell_model_of_failures(task)
        tasks.begin_turn(task)
    task.refresh_from_db(fields=["on_behalf_of", "acted_for"])  # A worker read these before the messages came.
    waiting = task.messages.filter(waiting=True)
    delivered = list(waiting.select_related("author").order_by("pk"))
    waiting.update(waiting=False, after_round=task.requests)
    tasks.note_waiting_messages(task, False)
    return delivered


def _take_effect(task: Task, message: Message) -> None:
    if message.role == "user":
        tasks.note_customer_wrote(task, message.calls_before)
    _clear_approvals(task, CUSTOMER_WROTE if message.role == "user" else STAFF_WROTE, message.calls_before)


def _clear_approvals(task: Task, reason: str, last_round: int) -> None:
    """Ask again about the unsent writes up to this round. The model proposed any later one after the message."""
    earlier = [operation for operation in _undispatched(task) if operation.proposal.round.number <= last_round]
    for operation in earlier:
        decide.ask_again_after_message(operation, reason)
    if earlier:
        tasks.resume(task)


def _after_the_end(task: Task, message: Message, sender: Actor) -> None:
    if message.role == "user":
        deliver(task)
        tasks.reopen(task)
        return
    if not user_waits(task):  # Otherwise it keeps its place behind them.
        deliver(task)
    audit.staff_message_added(task, sender)


def _interrupt(task: Task, sender: Actor) -> None:
    for operation in _undispatched(task):
        decide.cancel(operation, _INTERRUPTED, "A new message interrupted the task.", sender)
    unanswered = task.proposals.filter(result=None, operation=None)
    ToolResult.objects.bulk_create(ToolResult.of(proposal, _INTERRUPTED) for proposal in unanswered)
    if task.operations.filter(state__in=IN_DOUBT).exists():
        tasks.resume(task)  # Its worker delivers the message once the outcome is known.
    else:
        deliver(task)
        tasks.take_from_worker(task)


def _undispatched(task: Task) -> list[Operation]:
    return list(task.operations.filter(state__in=UNDISPATCHED).select_related("proposal__round").order_by("id"))
