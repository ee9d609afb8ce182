"""Show what a task's mask hides, on the record."""

from loops.actions.errors import Forbidden
from loops.audit import log as audit
from loops.core.masking import Mask
from loops.core.vocabulary import State
from loops.models import Account, Actor, Right, Task
from loops.models.db import writing


def may_reveal(account: Account, task: Task) -> bool:
    """A developer may; an approver may while there is something in the task to decide."""
    if account.may(Right.DEBUG) and account.works_for(task.team):
        return True
    return task.operations.decidable_by(account).filter(state__in=[State.PENDING, State.UNKNOWN]).exists()


def reveal(actor: Actor, task: Task) -> Mask:
    """The mask to use in place of the task's, for this one response."""
    if task.mask:
        if not may_reveal(actor.account, task):
            raise Forbidden("Only a developer, or an approver who has a decision to make here, may reveal this.")
        with writing():
            audit.record("task.reveal", actor, task=task.pk)
    return Mask()
