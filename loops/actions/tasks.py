"""Start, continue, retry and cancel tasks."""

import logging
from collections.abc import Sequence
from typing import Any
from urllib.parse import urlsplit

from django.db import IntegrityError

from loops import conversation
from loops.actions import access, limits, messages
from loops.actions.errors import Conflict, Forbidden, Invalid, TooLarge, TooMany, require_short, require_text
from loops.actions.pictures import Upload
from loops.core import jsontext, results
from loops.core.budget import Stop
from loops.core.digests import digest
from loops.core.masking import DEFAULT
from loops.core.sameness import same_values
from loops.core.shortening import title_of
from loops.core.vocabulary import RETRYABLE_STOPS, StopReason
from loops.models import Actor, AgentSnapshot, AnyActor, Message, Right, Task
from loops.models.db import writing
from loops.policy.plainly_new import OBJECTIONS
from loops.runner import agent_registry, invoke, tasks
from loops.runner.messages import hear
from loops.tools.agent import AnyAgent

log = logging.getLogger(__name__)
MAX_CONTEXT = 65_536
MAX_REFERENCE = 200
MAX_URL = 2000
MAX_KEY = 255
MAX_NAME = 150
CONTEXT_HOOK_SECONDS = 30


def start(
    actor: AnyActor,
    agent_name: str,
    prompt: str,
    *,
    context: dict[str, Any] | None = None,
    reference: str = "",
    url: str = "",
    idempotency_key: str | None = None,
    on_behalf_of: str = "",
    attachments: Sequence[Upload] = (),
) -> Task:
    """Store a task with its prompt, and wake a worker. A task that the system starts has no requester.

    If the same account has used this idempotency key before, the task that it started then is returned instead.
    """
    access.require(actor, Right.START)
    agent = access.find_agent(actor, agent_name)
    account = actor.account
    message = messages.composed("prompt", prompt, attachments)
    require_short("reference", reference, MAX_REFERENCE)
    check_url(url)
    context = {} if context is None else context
    given = context_text(context)  # What cannot be stored is refused before a hook sees it.
    message.author = account
    message.on_behalf_of = checked_on_behalf_of(on_behalf_of)
    task = Task(agent=agent.name, team=agent.team or "", requester=account, reference=reference, url=url)
    if isinstance(actor, Actor) and idempotency_key is not None:
        require_text("Idempotency-Key", idempotency_key, MAX_KEY)
        task.identity = digest([actor.account.pk, idempotency_key])
        optional = filter(None, [message.on_behalf_of, message.attachments])
        task.request_digest = digest([task.identity, agent_name, prompt, context, reference, url, *optional])
        if earlier := _started_before(actor, task):
            return earlier
    task.context = trusted_context(actor, agent, context)
    task.given_context = given if agent.context else ""
    task.title = title_of(prompt) or "A picture"
    task.setup = AgentSnapshot.of(agent)
    task.sensitive = DEFAULT.learn(agent.sensitive, task.context, task.given_context).dump()
    try:
        with writing():
            if account:
                limits.admit_task(account, task.team)
            task.save(force_insert=True)
            messages.open_with(task, message, attachments)
    except IntegrityError:  # Two requests with the same key came at once, and the other was first.
        if isinstance(actor, Actor) and task.identity:
            earlier = _started_before(actor, task)
            if earlier:
                return earlier
        raise
    log.info("task=%s agent=%s started by=%s", task.pk, task.agent, account)
    return task


def follow_up(
    actor: Actor,
    task_id: str,
    content: str,
    *,
    role: str = "user",
    if_busy: str = "queue",
    attachments: Sequence[Upload] = (),
    idempotency_key: str | None = None,
    on_behalf_of: str = "",
) -> Task:
    """Add a message to a task. One whose idempotency key this account has used in this task is not added again."""
    found = find_steerable(actor, task_id)
    messages.check_options(role, if_busy)
    on_behalf_of = checked_on_behalf_of(on_behalf_of)
    if idempotency_key is not None:
        require_text("Idempotency-Key", idempotency_key, MAX_KEY)
    _require_own_loop(found)
    _require_same_team(found)
    _require_same_context(actor, found)
    if not (attachments or content.strip()):
        require_text("content", content, messages.MAX_MESSAGE)
    with messages.noting_refusal(task_id, Invalid, TooLarge):
        message = messages.composed("content", content, attachments, role)
    message.author = actor.account
    message.on_behalf_of = on_behalf_of
    if idempotency_key is not None:
        message.identity = digest([actor.account.pk, task_id, idempotency_key])
        message.request_digest = _request_digest(message, if_busy)
    with messages.noting_refusal(task_id, TooLarge, TooMany), tasks.locked(task_id) as task:
        if not _was_said_before(task, message, if_busy):
            _require_content(task)
            messages.add(actor, task, message, attachments, if_busy)
    return task


def retry(actor: Actor, task_id: str) -> Task:
    """Ask the model again from where the task stopped. Every result stands, so no tool runs again."""
    found = find_steerable(actor, task_id)
    _require_same_team(found)
    if not (found.is_session or found.ran_elsewhere):
        _require_same_context(actor, found)
    with tasks.locked(task_id) as task:
        _require_content(task)
        if task.stop_reason not in RETRYABLE_STOPS:
            raise Conflict("Only a task that stopped because of its provider or an internal error can be retried.")
        tasks.reopen(task)
    return task


def cancel(actor: Actor, task_id: str) -> Task:
    """Stop the task. One that has already ended stays as it is."""
    find_steerable(actor, task_id)
    with tasks.locked(task_id) as task:
        if task.is_under_way:
            if task.is_session:  # What the customer said before this must not be taken for an answer to it later.
                hear(task, conversation.unheard_in_recordings(task))
            task.note_objection(OBJECTIONS[StopReason.CANCELLED])
            tasks.stop(task, Stop(StopReason.CANCELLED, f"Cancelled by {actor.name}."), actor)
    return task


def find_steerable(actor: Actor, task_id: str) -> Task:
    """Find a task that this account may continue, retry or cancel."""
    task = access.find_task(actor, task_id)
    access.require(actor, Right.DEBUG if task.is_fork else Right.START, task.team)
    return task


def _require_own_loop(task: Task) -> None:
    if task.is_session:
        raise Conflict("This session's model runs elsewhere, so it takes no messages here.")
    if not (task.has_ended or task.is_under_way):
        raise Conflict("An imported or recorded transcript is read-only. Fork it instead.")


def _require_content(task: Task) -> None:
    if task.erased_at:
        raise Conflict("This task's content was erased, so it cannot go on.")


def checked_on_behalf_of(name: str) -> str:
    """Check the name's form. A name that no account has is kept, and marked as unknown wherever it is shown."""
    name = name.strip()
    require_short("on_behalf_of", name, MAX_NAME)
    if not name.isprintable():
        problem = "must be an account's name, with no control or invisible characters."
        raise Invalid(f"on_behalf_of {problem}", fields={"on_behalf_of": f"This {problem}"})
    return name


def _require_same_team(task: Task) -> None:
    agent = agent_registry.agents().get(task.agent)
    if agent is None:
        return
    if task.is_fork and not agent.team:  # Such a fork has its parent's team.
        return
    if (agent.team or "") != task.team:
        raise Conflict(f"The agent {task.agent} has changed team since this task began. Start a new task.")


def _require_same_context(actor: Actor, task: Task) -> None:
    """Writes run with the task's context, so whoever adds to it must be someone who could have started it."""
    if task.requester == actor.account or task.erased_at:
        return
    agent = access.find_agent(actor, task.agent)
    only_theirs = f"Only {task.requester or 'whoever started it'} can continue this task"
    if agent.context and not task.given_context and task.requester:
        raise Forbidden(f"{only_theirs}: it is not known what its context was made from.")
    context = trusted_context(actor, agent, jsontext.loads_unrounded(task.given_context or task.context))
    if not same_values(jsontext.loads(context), jsontext.loads(task.context)):
        raise Forbidden(f"{only_theirs}: the agent's context hook gives you another context.")


def _request_digest(message: Message, if_busy: str) -> str:
    return digest([message.identity, message.text, message.on_behalf_of, message.role, if_busy, message.attachments])


def _was_said_before(task: Task, message: Message, if_busy: str) -> bool:
    earlier = task.messages.filter(identity=message.identity).first() if message.identity else None
    if earlier is None:
        return False
    # Once a message has been taken, it makes no difference whether its sender would have had it queued or rejected.
    equal_options = ["interrupt"] if if_busy == "interrupt" else ["queue", "reject"]
    equal_digests = [_request_digest(message, option) for option in equal_options]
    if not task.erased_at and earlier.request_digest not in equal_digests:
        raise Conflict("This Idempotency-Key was already used with another body.")
    return True


def _started_before(actor: Actor, task: Task) -> Task | None:
    earlier = Task.objects.filter(identity=task.identity).first()
    if earlier and earlier.request_digest != task.request_digest:
        raise Conflict("This Idempotency-Key was already used with another body.")
    return access.find_task(actor, earlier.pk) if earlier else None


def check_url(url: str) -> None:
    require_short("url", url, MAX_URL)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and url.isprintable() and " " not in url
    except ValueError:
        usable = False
    if url and not usable:
        raise Invalid("The url must be an http or https address.", fields={"url": "Give an http or https address."})


def context_text(context: Any) -> str:
    try:
        if not isinstance(context, dict):
            raise TypeError(f"it is {type(context).__name__}")
        text = results.serialise(context)
    except Exception as error:
        problem = f"must be one JSON object ({error})."
        raise Invalid(f"The context {problem}", fields={"context": f"This {problem}"}) from None
    require_short("context", text, MAX_CONTEXT)
    return text


def trusted_context(actor: AnyActor, agent: AnyAgent, given: dict[str, Any]) -> str:
    """Return the context that tools are given, as JSON text: what the agent's hook makes of `given`, if it has one."""
    hook = agent.context
    if hook is None:
        return context_text(given)
    match invoke.call(lambda: hook(actor.name, given), CONTEXT_HOOK_SECONDS, f"{agent.name}.context"):
        case invoke.Returned(value):
            return context_text(value)
        case invoke.Declined(_, message):
            raise Forbidden(message)
        case failed:
            detail = f"The context hook of {agent.name!r} could not handle the context that was given."
            if isinstance(failed, invoke.Crashed) and (actor.account is None or actor.account.may(Right.DEBUG)):
                detail += f" {failed.trace.splitlines()[-1]}"
            raise Invalid(detail, fields={"context": detail})
