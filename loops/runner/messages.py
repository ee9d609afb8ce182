"""Messages after a task's first. Call these with the task locked.

Each one is stored as waiting, and is delivered when no call is open: it then takes its place at the transcript's end.
A write is proposed, approved and dispatched under the same lock, so a message comes either after its dispatch, or
takes away every approval that it had."""

from loops.audit import log as audit
from loops.core import results
from loops.core.vocabulary import IN_DOUBT, UNDISPATCHED, Code
from loops.models import Actor, Message, Operation, Task, ToolResult
from loops.runner import tasks
from loops.runner.writes import operations, settlement

_INTERRUPTED = results.refusal(Code.NOT_RUN, "The user interrupted with a new message, so this did not run.")


def receive(task: Task, message: Message, sender: Actor, *, interrupts: bool) -> None:
    """The message is stored, as waiting."""
    tasks.note_waiting_messages(task, True)
    if task.has_ended:
        _after_the_end(task, message, sender)
    elif interrupts:
        _interrupt(task, sender)
    elif undispatched := _undispatched(task):
        who = "A member of staff wrote to the customer" if message.role == "staff" else "A new message came"
        for operation in undispatched:
            operations.ask_again(operation, f"{who} after this was proposed.")
        tasks.resume(task)


def user_waits(task: Task) -> bool:
    return task.has_waiting_messages and task.messages.filter(waiting=True, role="user").exists()


def deliver(task: Task) -> list[Message]:
    """No call may be open. Returns what the transcript has gained."""
    if user_waits(task):
        settlement.tell_model_of_failures(task)
        tasks.begin_turn(task)
    task.refresh_from_db(fields=["on_behalf_of", "acted_for"])  # A worker read these before the messages came.
    waiting = task.messages.filter(waiting=True)
    delivered = list(waiting.select_related("author").order_by("pk"))
    waiting.update(waiting=False, after_round=task.requests)
    tasks.note_waiting_messages(task, False)
    return delivered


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
        operations.cancel(operation, _INTERRUPTED, "A new message interrupted the task.", sender)
    unanswered = task.proposals.filter(result=None, operation=None)
    ToolResult.objects.bulk_create(ToolResult.of(proposal, _INTERRUPTED) for proposal in unanswered)
    if task.operations.filter(state__in=IN_DOUBT).exists():
        tasks.resume(task)  # Its worker delivers the message once the outcome is known.
    else:
        deliver(task)
        tasks.take_from_worker(task)


def _undispatched(task: Task) -> list[Operation]:
    return list(task.operations.filter(state__in=UNDISPATCHED).select_related("proposal").order_by("id"))
