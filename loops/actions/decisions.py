"""Approve, reject, edit and settle operations. A decision is for exactly what was shown, and the first one wins."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone

from loops.actions import access
from loops.actions.errors import Conflict, Forbidden, Invalid, require_text
from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.jsontext import byte_size
from loops.core.masking import HIDDEN
from loops.core.vocabulary import State
from loops.models import Actor, Operation, Right, Verdict
from loops.runner import agent_registry, tasks
from loops.runner.invoke import Declined
from loops.runner.writes import hooks, operations

MAX_NOTE = 2000


def approve(actor: Actor, operation_id: str, digest: str) -> Operation:
    with _changing(_find(actor, operation_id)) as operation:
        if bar := operation.approval_blocker(actor.account):
            raise Forbidden(bar)
        _require_as_shown(operation, digest)
        if any(decision.account_id == actor.account.pk for decision in operation.approvals()):
            raise Conflict("You have already approved this. It needs another person.")
        operations.approve(operation, actor)
    return operation


def reject(actor: Actor, operation_id: str, digest: str, reason: str) -> Operation:
    with _changing(_find(actor, operation_id)) as operation:
        _require_as_shown(operation, digest)
        require_text("reason", reason, MAX_NOTE)
        operations.reject(operation, actor, reason)
    return operation


def edit(actor: Actor, operation_id: str, digest: str, arguments: str) -> Operation:
    """`arguments` is JSON text. The operation stays pending, with a new preview and digest and no approvals."""
    shown = _find(actor, operation_id)
    _require_as_shown(shown, digest)
    assessment, repeat_key = _assess_edit(shown, arguments)
    with _changing(shown) as operation:
        _require_as_shown(operation, digest)
        operations.edit(operation, actor, assessment, repeat_key)
    return operation


def settle(actor: Actor, operation_id: str, happened: bool, evidence: str) -> Operation:
    with _changing(_find(actor, operation_id)) as operation:
        _require_unknown(operation)
        require_text("evidence", evidence, MAX_NOTE)
        if not happened and (until := operation.may_arrive_until):
            seconds = math.ceil((until - timezone.now()).total_seconds())
            raise Conflict(f"The write may still be on its way. Look again in {seconds} s before you say it is not.")
        operations.settle(operation, actor, happened, evidence)
    return operation


def check_again(actor: Actor, operation_id: str) -> Operation:
    """Have a worker run the reconcile hook now."""
    with _changing(_find(actor, operation_id)) as operation:
        _require_unknown(operation)
        operations.check_now(operation)
    return operation


def _find(actor: Actor, operation_id: str) -> Operation:
    operation = access.find_operation(actor, operation_id)
    access.require(actor, Right.DECIDE, operation.team)
    return operation


@contextmanager
def _changing(found: Operation) -> Iterator[Operation]:
    with tasks.locked(found.task_id) as task:
        yield operations.of_task(task, found.pk)
        tasks.resume(task)


def _require_as_shown(operation: Operation, digest: str) -> None:
    if operation.state != State.PENDING:
        raise Conflict(_what_became_of(operation))
    if operation.expires_at <= timezone.now():
        raise Conflict("This has expired, and will not run.")
    if digest != operation.digest:
        editor = operation.revisions.get(revision=operation.revision).editor
        cause = f"{editor} edited it." if editor else operation.reason
        raise Conflict(f"This is not the present version of the request. {cause} Read it again.".replace("  ", " "))


def _require_unknown(operation: Operation) -> None:
    if operation.state != State.UNKNOWN:
        raise Conflict(f"Only an unknown outcome can be settled. {_what_became_of(operation)}")


def _what_became_of(operation: Operation) -> str:
    """Who decided what, for whoever came second."""
    last = operation.decisions.filter(revision=operation.revision).select_related("account").last()
    now = f"It is now {operation.state}."
    if last is None or operation.state in (State.EXPIRED, State.CANCELLED):
        return f"{now} {operation.task.mask.text(operation.reason)}".strip()
    if last.verdict == Verdict.POLICY:
        return f"This was approved by policy. {now}"
    people = operation.approvals() if last.verdict == Verdict.APPROVE else [last]
    decided = f"This was {last.get_verdict_display()} by {' and '.join(str(d.account) for d in people)}."
    return decided if operation.state == last.get_verdict_display() else f"{decided} {now}"


def _unmasked(operation: Operation, text: str) -> str:
    """What was read masked and sent back unchanged means the stored value. The mask itself must never be paid."""
    if not operation.task.mask:
        return text
    text = jsontext.dumps(operation.task.mask.restore(parse_arguments(text), jsontext.loads(operation.arguments)))
    if text.count(HIDDEN) > operation.arguments.count(HIDDEN):
        raise ArgumentError(("", f"a masked value ({HIDDEN}) was moved or changed; reveal it, or give it in full"))
    return text


def _assess_edit(operation: Operation, text: str) -> tuple[hooks.Assessment, str]:
    agent = agent_registry.agents().get(operation.task.agent)
    if agent is None or (tool := hooks.declared_tool(agent, operation)) is None:
        raise Conflict("The tool was changed or removed after this was proposed. It can only be rejected.")
    if byte_size(text) > agent.budget.argument_bytes:
        raise Invalid(f"The arguments are past the limit of {agent.budget.argument_bytes:,} bytes.")
    try:
        arguments = tool.bind(_unmasked(operation, text))
    except ArgumentError as error:
        raise Invalid(str(error), fields=dict(error.problems)) from None
    if hooks.subject_key(tool, arguments) != operation.subject_key:
        problem = "cannot be changed. Reject this request instead."
        raise Invalid(f"{tool.subject}: the subject {problem}", fields={tool.subject or "": f"This {problem}"})
    match hooks.assess(tool, operation, arguments):
        case hooks.Assessment() as assessment:
            return assessment, hooks.repeat_key(tool, arguments)
        case Declined(_, message):
            raise Invalid(message)
    raise Invalid("The tool's checks failed on these arguments, so nothing was changed. Try again.")
