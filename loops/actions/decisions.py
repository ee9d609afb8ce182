"""What people decide on a write before it is sent. A decision is for exactly what was shown, and the first one wins."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.utils import timezone

from loops import masks
from loops.actions import access, passkeys
from loops.actions.errors import Conflict, Forbidden, Invalid, require_short, require_text
from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.jsontext import byte_size
from loops.core.masking import HIDDEN
from loops.core.sameness import same_values
from loops.core.vocabulary import UNDISPATCHED, State
from loops.models import Actor, Operation, Right, Verdict, WriteSwitch
from loops.models.review import Review
from loops.policy import rights
from loops.runner import agent_registry, tasks
from loops.runner.invoke import Declined
from loops.runner.writes import decide, hooks, moves

MAX_NOTE = 2000
_DECISIVE_VERDICTS = (
    Verdict.APPROVE,
    Verdict.POLICY,
    Verdict.REJECT,
    Verdict.SEND_BACK,
    Verdict.HAPPENED,
    Verdict.NOT_HAPPENED,
)


def approve(
    actor: Actor, operation_id: str, digest: str, *, note: str = "", seen: str | None = None, signed: str = ""
) -> Operation:
    """Approve the request. `digest` stands for it as it was read, and `seen` for its warnings and comments.

    With no `seen`, they must still be those that stood there when the digest was made. `signed` is a passkey's
    answer to `ask_for_signature`.
    """
    with changing(find_decidable(actor, operation_id)) as operation:
        review = Review(operation)
        if blocker := rights.approver_blocker(review.person(actor.account)):
            advice = review.advice_for(actor.account) if operation.state == State.PENDING else ""
            raise Forbidden(f"{blocker} {advice}".strip())
        _require_as_shown(operation, digest)
        if blocker := review.approval_blocker(actor.account):
            refusal = Conflict if review.has_approved(actor.account) else Forbidden
            raise refusal(f"{blocker} {review.advice_for(actor.account)}")
        if actor.by_token or not signed:
            _require_seat_without_passkey(actor, review)
        if news := _news_for(actor, review, review.first_seen if seen is None else seen):
            advice = "Read it again, and approve it with its `seen`." if seen is None else "Read it again."
            raise Conflict(f"{news} {advice}")
        require_short("note", note, MAX_NOTE)
        passkey = signature = None
        if signed and not actor.by_token:
            passkey, signature = passkeys.check_approval(actor.account, operation, signed)
        decide.approve(operation, actor, review.surroundings, note, passkey, signature)
        if signature:
            passkeys.require_in_time(signature)
    return operation


def ask_for_signature(actor: Actor, operation_id: str, digest: str) -> passkeys.Options:
    """Return what the actor's passkey must sign to approve this version of the request."""
    operation = find_decidable(actor, operation_id)
    _require_as_shown(operation, digest)
    return passkeys.ask_to_approve(actor.account, operation)


def withdraw(actor: Actor, operation_id: str, digest: str) -> Operation:
    """Take back one's own approval. It and the dispatch take turns on the task's lock, so exactly one of them wins."""
    with changing(find_decidable(actor, operation_id)) as operation:
        _require_as_shown(operation, digest, UNDISPATCHED)
        if not Review(operation).has_approved(actor.account):
            raise Conflict("You have not approved this, so you have nothing to withdraw.")
        decide.withdraw(operation, actor)
    return operation


def reject(actor: Actor, operation_id: str, digest: str, reason: str) -> Operation:
    with changing(find_decidable(actor, operation_id)) as operation:
        _require_as_shown(operation, digest)
        _require_known_not_run()
        require_text("reason", reason, MAX_NOTE)
        decide.reject(operation, actor, reason)
    return operation


def send_back(actor: Actor, operation_id: str, digest: str, message: str) -> Operation:
    """End it with a question or a correction for the model, which may propose it again."""
    with changing(find_decidable(actor, operation_id)) as operation:
        _require_as_shown(operation, digest)
        _require_known_not_run()
        require_text("message", message, MAX_NOTE)
        decide.send_back(operation, actor, message)
    return operation


def comment(actor: Actor, operation_id: str, text: str) -> Operation:
    """Add a note for colleagues, who cannot approve from then on without having seen it. The model never sees it."""
    with changing(find_decidable(actor, operation_id)) as operation:
        require_text("text", text, MAX_NOTE)
        if operation.task.erased_at:
            raise Conflict("This task's content was erased, so nothing can be added to it.")
        decide.comment(operation, actor, text)
    return operation


def edit(actor: Actor, operation_id: str, digest: str, arguments: str) -> Operation:
    """Replace the arguments by this JSON text. The operation stays pending, with a new preview and digest and no
    approvals.

    An edit that changes no value is no edit, and clears nothing.
    """
    shown = find_decidable(actor, operation_id)
    _require_as_shown(shown, digest)
    try:
        assessment = _assess_edit(shown, arguments)
    except Invalid as refusal:  # Hooks and validators quote the values that they refuse.
        hide = masks.mask_of(shown.task).learn((), arguments).text
        raise Invalid(hide(refusal.detail), fields={hide(k): hide(v) for k, v in refusal.fields.items()}) from None
    with changing(shown) as operation:
        _require_as_shown(operation, digest)
        if assessment:
            decide.edit(operation, actor, assessment)
    return operation


def find_decidable(actor: Actor, operation_id: str) -> Operation:
    operation = access.find_operation(actor, operation_id)
    access.require(actor, Right.DECIDE, operation.team)
    return operation


@contextmanager
def changing(found: Operation) -> Iterator[Operation]:
    """Lock the operation's task and read the operation anew. Afterwards, tell the task that it has changed."""
    with tasks.locked(found.task_id) as task:
        yield moves.read_operation(task, found.pk)
        tasks.resume(task)


def what_became_of(operation: Operation) -> str:
    """Say who decided what, for whoever came second."""
    decided = operation.decisions.filter(revision=operation.revision, verdict__in=_DECISIVE_VERDICTS)
    last = decided.select_related("account").last()
    state = operation.state.replace("_", " ")
    now = f"It is now {state}."
    if last is None or operation.state in (State.EXPIRED, State.CANCELLED):
        return f"{now} {masks.mask_of(operation.task).text(operation.reason)}".strip()
    if last.verdict == Verdict.POLICY:
        return f"This was approved by policy. {now}"
    people = operation.approvals() if last.verdict == Verdict.APPROVE else [last]
    words = f"This was {last.get_verdict_display()} by {' and '.join(str(d.account) for d in people)}."
    return words if state == last.get_verdict_display() else f"{words} {now}"


def cause_of_revision(operation: Operation) -> str:
    """Say why the present terms replaced the ones before."""
    changes = operation.decisions.filter(revision=operation.revision - 1, verdict__in=[Verdict.EDIT, Verdict.WITHDRAW])
    if last := changes.select_related("account").last():
        deed = "edited it" if last.verdict == Verdict.EDIT else "withdrew an approval"
        return f"{last.account} {deed}."
    return masks.mask_of(operation.task).text(operation.reason)


def _news_for(actor: Actor, review: Review, seen: str) -> str:
    """Say what has come up beside a request since `seen` was read. One's own comments are no news."""
    comments = review.comments_since(seen)
    if comments is None:
        cautions = [f"{caution.lead} {caution.text}" for caution in review.surroundings.cautions()]
        return " ".join(["The warnings beside this request have changed.", *cautions])
    colleagues = dict.fromkeys(str(each.account) for each in comments if each.account != actor.account)
    return f"{' and '.join(colleagues)} commented on this request meanwhile." if colleagues else ""


def _require_as_shown(operation: Operation, digest: str, states: frozenset[State] = frozenset([State.PENDING])) -> None:
    if operation.state not in states:
        raise Conflict(what_became_of(operation))
    if operation.expires_at <= timezone.now():
        raise Conflict("This has expired, and will not run.")
    if digest != operation.digest:
        cause = cause_of_revision(operation)
        raise Conflict(f"This is not the present version of the request. {cause} Read it again.".replace("  ", " "))


def _require_seat_without_passkey(actor: Actor, review: Review) -> None:
    if not review.quorum.has_seat_for(actor.account.groups, signed=False):
        why = "A token cannot sign." if actor.by_token else "This approval was not signed."
        raise Forbidden(f"It needs {review.quorum.still_needed}. {why} Approve it in a browser, with your passkey.")


def _require_known_not_run() -> None:
    """Refuse while the database needs a restore.

    To turn a write down tells the model that it never ran, and a database that has gone back in time cannot know that.
    """
    if WriteSwitch.is_restore_needed():
        raise Conflict(f"This may have run already, so it cannot be turned down. {WriteSwitch.why_paused()}")


def _unmasked(operation: Operation, text: str) -> str:
    """Put the stored values back where masked ones were sent back unchanged. The mask itself must never be paid."""
    mask = masks.mask_of(operation)
    if mask.json(operation.arguments) == operation.arguments and HIDDEN not in text:
        return text
    text = jsontext.dumps(mask.restore(parse_arguments(text), jsontext.loads(operation.arguments)))
    if text.count(HIDDEN) > operation.arguments.count(HIDDEN):
        raise ArgumentError(("", f"a masked value ({HIDDEN}) was moved or changed; reveal it, or give it in full"))
    return text


def _assess_edit(operation: Operation, text: str) -> hooks.Assessment | None:
    """Validate the edited arguments and run the tool's hooks on them. Return None if no value has changed."""
    agent = agent_registry.agents().get(operation.task.agent)
    tool = hooks.declared_tool(agent, operation) if agent else None
    if agent is None or tool is None:
        raise Conflict("The tool was changed or removed after this was proposed. It can only be rejected.")
    if byte_size(text) > agent.budget.argument_bytes:
        raise Invalid(f"The arguments are past the limit of {agent.budget.argument_bytes:,} bytes.")
    try:
        arguments = tool.bind(_unmasked(operation, text))
    except ArgumentError as error:
        raise Invalid(str(error), fields=dict(error.problems)) from None
    if same_values(arguments.final, jsontext.loads(operation.arguments)):
        return None
    if hooks.subject_key(tool, arguments) != operation.subject_key:
        problem = "cannot be changed. Reject this request instead."
        raise Invalid(f"{tool.subject}: the subject {problem}", fields={tool.subject or "": f"This {problem}"})
    match hooks.assess(tool, operation, arguments):
        case hooks.Assessment() as assessment:
            return assessment
        case Declined(_, message):
            raise Invalid(message)
    raise Invalid("The tool's checks failed on these arguments, so nothing was changed. Try again.")
