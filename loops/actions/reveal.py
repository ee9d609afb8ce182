"""Show what a task's mask hides, on the record."""

from django.db.models import Q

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


def hides_something(task: Task) -> bool:
    """A task has a mask as soon as one of its agent's tools names a sensitive field, whether or not one turns up."""
    mask = task.mask
    if mask.values or not mask.fields or task.erased_at:
        return bool(mask.values)
    # A value too short to be hunted for elsewhere is still hidden under its own name, also in JSON inside a string.
    keys = [f'"{name}{end}' for name in mask.fields for end in ('"', '\\"')]
    columns = ("arguments", "result__text", "operation__arguments", "operation__changes")
    named = Q(*((f"{column}__contains", key) for column in columns for key in keys), _connector=Q.OR)
    return any(key in task.context for key in keys) or task.proposals.filter(named).exists()


def reveal(actor: Actor, task: Task) -> Mask:
    """The mask to use in place of the task's, for this one response."""
    if task.mask:
        if not may_reveal(actor.account, task):
            raise Forbidden("Only a developer, or an approver who has a decision to make here, may reveal this.")
        with writing():
            audit.record("task.reveal", actor, task=task.pk)
    return Mask()
