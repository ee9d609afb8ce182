"""Start, continue, retry and cancel tasks."""

import logging
from typing import Any
from urllib.parse import urlsplit

from django.db import IntegrityError

from loops.actions import access, limits
from loops.actions.errors import Conflict, Forbidden, Invalid, require_short, require_text
from loops.core import results
from loops.core.budget import Stop
from loops.core.digests import digest
from loops.core.jsontext import byte_size
from loops.core.masking import Mask
from loops.core.vocabulary import PROVIDER_STOPS, StopReason
from loops.models import Account, Actor, AgentSnapshot, AnyActor, Message, Right, Task
from loops.models.db import writing
from loops.runner import invoke, tasks
from loops.tools.agent import Agent

log = logging.getLogger(__name__)
MAX_MESSAGE = 1_000_000
MAX_CONTEXT = 65_536
MAX_REFERENCE = 200
MAX_URL = 2000
MAX_KEY = 255
TITLE_LENGTH = 200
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
) -> Task:
    """A task that the system starts has no requester."""
    access.require(actor, Right.START)
    agent, account = access.find_agent(actor, agent_name), actor.account
    require_text("prompt", prompt, MAX_MESSAGE)
    require_short("reference", reference, MAX_REFERENCE)
    _check_url(url)
    context = {} if context is None else context
    _context_text(context)  # What cannot be stored is refused before a hook sees it.
    task = Task(agent=agent.name, team=agent.team or "", requester=account, reference=reference, url=url)
    if isinstance(actor, Actor) and idempotency_key is not None:
        require_text("Idempotency-Key", idempotency_key, MAX_KEY)
        task.identity = digest([actor.account.pk, idempotency_key])
        task.request_digest = digest([task.identity, agent_name, prompt, context, reference, url])
        if earlier := _started_before(actor, task):
            return earlier
    task.context = trusted_context(actor, agent, context)
    task.title, task.setup = title_of(prompt), AgentSnapshot.of(agent)
    task.sensitive = Mask().learn(agent.sensitive, task.context).dump()
    try:
        with writing():
            if account:
                limits.admit_task(account, task.team)
            task.save(force_insert=True)
            _say(task, account, prompt)
    except IntegrityError:
        if isinstance(actor, Actor) and task.identity and (earlier := _started_before(actor, task)):
            return earlier
        raise
    log.info("task=%s agent=%s started by=%s", task.pk, task.agent, account)
    return task


def follow_up(actor: Actor, task_id: str, content: str) -> Task:
    find_steerable(actor, task_id)
    require_text("content", content, MAX_MESSAGE)
    with tasks.locked(task_id) as task:
        _require_ended(task)
        _say(task, actor.account, content)
    return task


def retry(actor: Actor, task_id: str) -> Task:
    """Ask the provider again from where it failed. Every result stands, so no tool runs again."""
    find_steerable(actor, task_id)
    with tasks.locked(task_id) as task:
        _require_ended(task)
        if task.stop_reason not in PROVIDER_STOPS:
            raise Conflict("Only a task that stopped because of its provider can be retried.")
        tasks.reopen(task)
    return task


def cancel(actor: Actor, task_id: str) -> Task:
    """A task that has already ended stays as it is."""
    find_steerable(actor, task_id)
    with tasks.locked(task_id) as task:
        if task.is_under_way:
            tasks.stop(task, Stop(StopReason.CANCELLED, f"Cancelled by {actor.name}."), actor)
    return task


def title_of(prompt: str) -> str:
    """Cut between words, so that no half of a sensitive value escapes its mask."""
    words = " ".join(prompt[: 4 * TITLE_LENGTH].split())
    return words if len(words) <= TITLE_LENGTH else (words[:TITLE_LENGTH].rpartition(" ")[0] or words[:40]) + "…"


def find_steerable(actor: Actor, task_id: str) -> Task:
    task = access.find_task(actor, task_id)
    access.require(actor, Right.DEBUG if task.is_fork else Right.START, task.team)
    return task


def _require_ended(task: Task) -> None:
    if task.erased_at:
        raise Conflict("This task's content was erased, so it cannot go on.")
    if not task.has_ended:
        under_way = f"The task is {task.status.replace('_', ' ')}. It can go on only once it has ended."
        raise Conflict(under_way if task.is_under_way else "An imported transcript is read-only. Fork it instead.")


def _say(task: Task, author: Account | None, text: str) -> None:
    limits.admit_bytes(task.team, byte_size(text))
    Message.objects.create(task=task, after_round=task.requests, author=author, text=text)
    tasks.begin_turn(task)


def _started_before(actor: Actor, task: Task) -> Task | None:
    earlier = Task.objects.filter(identity=task.identity).first()
    if earlier and earlier.request_digest != task.request_digest:
        raise Conflict("This Idempotency-Key was already used with another body.")
    return access.find_task(actor, earlier.pk) if earlier else None


def _check_url(url: str) -> None:
    require_short("url", url, MAX_URL)
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and url.isprintable() and " " not in url
    except ValueError:
        usable = False
    if url and not usable:
        raise Invalid("The url must be an http or https address.", fields={"url": "Give an http or https address."})


def _context_text(context: Any) -> str:
    try:
        if not isinstance(context, dict):
            raise TypeError(f"it is {type(context).__name__}")
        text = results.serialise(context)
    except Exception as error:
        problem = f"must be one JSON object ({error})."
        raise Invalid(f"The context {problem}", fields={"context": f"This {problem}"}) from None
    require_short("context", text, MAX_CONTEXT)
    return text


def trusted_context(actor: AnyActor, agent: Agent, given: dict[str, Any]) -> str:
    hook = agent.context
    if hook is None:
        return _context_text(given)
    match invoke.call(lambda: hook(actor.name, given), CONTEXT_HOOK_SECONDS):
        case invoke.Returned(value):
            return _context_text(value)
        case invoke.Declined(_, message):
            raise Forbidden(message)
        case failed:
            detail = f"The context hook of {agent.name!r} could not handle the context that was given."
            if isinstance(failed, invoke.Crashed) and (actor.account is None or actor.account.may(Right.DEBUG)):
                detail += f" {failed.trace.splitlines()[-1]}"
            raise Invalid(detail, fields={"context": detail})
