"""What becomes of a message, once its sender may send it: it continues its task, waits, or interrupts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from loops.actions import limits, pictures
from loops.actions.errors import Conflict, Invalid, Refusal, TooMany, require_short, require_text
from loops.actions.pictures import Upload
from loops.core.jsontext import byte_size
from loops.core.state_names import name_of_state
from loops.models import Actor, Message, Task
from loops.runner import messages, tasks
from loops.runner.writes import outcomes

IfBusy = Literal["reject", "queue", "interrupt"]
Speaker = Literal["user", "staff"]
MAX_MESSAGE = 1_000_000
MOST_WAITING = 20
_TRY_AGAIN_SECONDS = 30


def composed(field: str, text: str, uploads: Sequence[Upload], role: str = "user") -> Message:
    """Check what was sent, and return it as an unsaved message. A picture needs no words beside it."""
    if uploads:
        require_short(field, text, MAX_MESSAGE)
    else:
        require_text(field, text, MAX_MESSAGE)
    if uploads and role == "staff":
        problem = "What staff said goes to the model as its own turn, which cannot hold a picture."
        raise Invalid(problem, fields={"attachments": problem})
    return Message(role=role, text=text, attachments=pictures.checked(uploads))


def check_options(role: str, if_busy: str) -> None:
    if role not in ("user", "staff"):
        raise Invalid("The role must be user or staff.")
    if if_busy not in ("reject", "queue", "interrupt"):
        raise Invalid("if_busy must be reject, queue or interrupt.")


def open_with(task: Task, prompt: Message, uploads: Sequence[Upload]) -> None:
    """Store a new task's first message, and make the task due."""
    _store(task, prompt, uploads)
    tasks.reopen(task)


def add(actor: Actor, task: Task, message: Message, uploads: Sequence[Upload], if_busy: str) -> None:
    """Store a later message, and let it take effect."""
    if task.is_under_way and if_busy == "reject":
        under_way = f"The task has not ended ({name_of_state(task.status).lower()})."
        raise Conflict(f"{under_way} Send the message once it has, or with if_busy=queue.")
    if task.is_under_way and (message.role, if_busy) == ("staff", "interrupt"):
        raise Invalid("What staff said asks no model, so it cannot interrupt one. Send it with if_busy=queue.")
    if message.role == "user":
        outcomes.tell_model_of_failures(task)
    message.waiting = True
    _store(task, message, uploads)
    messages.receive(task, message, actor, interrupts=if_busy == "interrupt")
    # Counted last, so that a message which need not wait is never refused.
    if task.has_waiting_messages and task.messages.filter(waiting=True).exclude(role="notice").count() > MOST_WAITING:
        raise TooMany(f"{MOST_WAITING} messages already wait for this task's model.", _TRY_AGAIN_SECONDS)


@contextmanager
def noting_refusal(task_id: str, *refusals: type[Refusal]) -> Iterator[None]:
    """Tell the task if one of these refusals turns a message away, since a message that cannot be kept has still been
    said.

    Put this outside the transaction that the refusal undoes.
    """
    try:
        yield
    except refusals:
        with tasks.locked(task_id) as task:
            if task.is_under_way:
                messages.note_refused(task)
        raise


def _store(task: Task, message: Message, uploads: Sequence[Upload]) -> None:
    limits.admit_bytes(task.team, byte_size(message.text) + sum(len(upload.data) for upload in uploads))
    if message.role == "staff":  # The name is that of its writer, and the task is not on their behalf.
        task.note_author(message.on_behalf_of)
    else:
        task.note_on_behalf_of(message.on_behalf_of)
    message.task, message.after_round = task, task.requests
    message.save()
    task.note_sensitive(said=[message.text])
    pictures.store(message, uploads)
