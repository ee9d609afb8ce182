"""Show what a task's mask hides, on the record."""

from contextlib import AbstractContextManager

from loops import masks
from loops.actions.errors import Forbidden
from loops.audit import log as audit
from loops.core.vocabulary import State
from loops.models import Account, Actor, Right, Task
from loops.models.db import writing


def may_reveal(account: Account, task: Task) -> bool:
    """A developer may reveal a task. An approver may do so while there is something in it to decide."""
    if account.may(Right.DEBUG) and account.works_for(task.team):
        return True
    return task.operations.decidable_by(account).filter(state__in=[State.PENDING, State.UNKNOWN]).exists()


def hides_something(task: Task) -> bool:
    """Whether a secret has been seen in the conversation, and is not revealed."""
    return masks.mask_of(task).has_values


def shown_to(actor: Actor, *tasks: Task, reveal: bool) -> AbstractContextManager[None]:
    """Make a page or document of one conversation's tasks inside this block.

    With `reveal`, it gets the real text of those of them that the actor may reveal, and of no other task.
    """
    if not reveal:
        return masks.showing()
    allowed = [task for task in tasks if may_reveal(actor.account, task)]
    if not allowed and hides_something(tasks[0]):
        raise Forbidden("Only a developer, or an approver who has a decision to make here, may reveal this.")
    if not allowed:  # There seems to be nothing to reveal. Whatever a guess finds all the same stays hidden.
        return masks.showing()
    with writing():
        for task in allowed:
            audit.record("task.reveal", actor, task=task.pk)
    return masks.showing(revealing=allowed)
