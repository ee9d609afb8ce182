"""Ask the model again from any round of a task or an import. The engine simulates a fork's writes."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from loops import masks
from loops.actions import access, limits, pictures
from loops.actions.errors import Conflict, Invalid, require_short
from loops.actions.messages import MAX_MESSAGE
from loops.actions.tasks import title_of, trusted_context
from loops.core import jsontext
from loops.core.masking import HIDDEN
from loops.core.vocabulary import Outcome
from loops.models import (
    Actor,
    AgentSnapshot,
    AnyActor,
    Message,
    Origin,
    Proposal,
    Right,
    Round,
    Source,
    Task,
    ToolResult,
)
from loops.models.transcript import Entry, rounds_of, told
from loops.providers.shapes import as_dict
from loops.replay.sendable import main_conversation, spoken
from loops.runner import tasks
from loops.runner.loop.copies import Copier, is_inherited, is_reported_reply
from loops.tools.agent import Agent

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    """How a fork differs from its parent. None, or an absent position, leaves a text as it was."""

    message: str | None = None  # In place of the last user message that is kept.
    results: Mapping[int, str] = field(default_factory=dict)  # In place of the last kept round's, by position.
    new_message: str = ""
    context: dict[str, Any] | None = None  # What to give another agent's context hook, in place of the parent's.
    live_reads: bool = False
    up_to: Message | None = None  # Leave out what was said between this message and the fork's round.


def find_material(actor: Actor, task_id: str) -> Task:
    """Find a task that this account may replay, fork or export."""
    task = access.find_task(actor, task_id)
    access.require(actor, Right.DEBUG, task.team)
    _require_content(task)
    return task


def kept_entries(parent: Task, round_number: int) -> list[Entry]:
    """Return what came before that round, which a fork from it keeps."""
    if not 1 <= round_number <= parent.requests + 1:
        raise Invalid(f"There is no such round to fork from. Choose one from 1 to {parent.requests + 1}.")
    entries = spoken(main_conversation(parent))
    return [entry for entry in entries if _round_of(entry) < round_number]


def _round_of(entry: Entry) -> int:
    return entry.number if isinstance(entry, Round) else entry.after_round


def last_message(entries: list[Entry]) -> Message | None:
    return next((entry for entry in reversed(entries) if isinstance(entry, Message) and entry.role == "user"), None)


def last_calls(entries: list[Entry]) -> list[Proposal]:
    rounds = [round_ for round_ in rounds_of(entries) if round_.is_accepted and round_.proposed]
    return rounds[-1].proposed if rounds else []


def needs_a_message(entries: list[Entry]) -> bool:
    """Whether the model would have nothing to reply to."""
    for entry in reversed(entries):
        if isinstance(entry, Message) and entry.role == "user":
            return False
        if isinstance(entry, Round) and entry.is_accepted:
            return not entry.proposed
    return True


def fork(actor: Actor, task_id: str, round_number: int, agent_name: str, changes: Changes) -> Task:
    """Copy what came before that round, with the changes, and have the agent go on from there."""
    parent = find_material(actor, task_id)
    agent = access.find_agent(actor, agent_name)
    task = Task(origin=Origin.LIVE_FORK if changes.live_reads else Origin.FORK, forked_after=round_number - 1)
    return start(actor, task, parent, agent, changes, lambda: limits.admit_task(actor.account, task.team))


def warnings_for(actor: Actor, parent: Task, round_number: int, agent_name: str, changes: Changes) -> list[str]:
    """Say what would probably make this fork useless. It may be meant all the same, so none of it is refused."""
    agent = access.find_agent(actor, agent_name)
    task = Task(forked_after=round_number - 1)
    entries = list(map(Copier(parent, agent, task).copy, kept_entries(parent, round_number)))
    warnings = []
    for call in last_calls(entries):
        if problem := _json_problem(changes.results.get(call.position), call.result.text):
            warnings.append(
                f"The edited result of call {call.position + 1} is not valid JSON ({problem}). "
                "The model gets it as it is."
            )
    _apply(changes, entries, task)
    _count(task, entries)
    budget = agent.budget
    if task.turn_requests >= budget.requests:
        warnings.append(
            f"The fork would stop at once: {task.turn_requests:,} requests were made since the last user message, "
            f"and the budget of {agent.name} is {budget.requests:,}. A new message starts the count afresh."
        )
    elif task.turn_requests + 1 == budget.requests or task.turn_calls >= budget.calls > 0:
        warnings.append(
            "The copied rounds leave the budget room for an answer only, so any call would stop the fork. "
            "A new message starts the count afresh."
        )
    calls = [call for round_ in rounds_of(entries) if round_.is_accepted for call in round_.proposed]
    texts = [entry.text or "" for entry in entries] + [(call.arguments or "") + call.result.text for call in calls]
    if sum(map(jsontext.byte_size, texts)) > budget.history_bytes:
        warnings.append(f"The fork would stop at once: the copy is past the budget's {budget.history_bytes:,} bytes.")
    return warnings


def _json_problem(edited: str | None, original: str) -> str:
    """Say why an edited result is not JSON. Say nothing if it was not edited, or was plain text all along."""
    if edited is None or not any(text.lstrip().startswith(("{", "[")) for text in (edited, original)):
        return ""
    try:
        json.loads(edited, parse_int=len)
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        return "it is nested too deeply"
    return ""


def start(
    actor: AnyActor, task: Task, parent: Task, agent: Agent, changes: Changes, admit: Callable[[], object]
) -> Task:
    """Fill in the fork `task`, store it, and wake a worker. It comes unsaved, with its origin and `forked_after`.

    `admit` is called in the transaction that stores it, and may refuse.
    """
    task.agent = agent.name
    task.team = team_for(parent.team, agent)
    task.requester = actor.account
    task.parent = parent
    kept = kept_entries(parent, (task.forked_after or 0) + 1)
    if changes.up_to:
        kept = kept[: kept.index(changes.up_to) + 1]
    entries = list(map(Copier(parent, agent, task).copy, kept))
    _apply(changes, entries, task)
    task.context = _context(actor, task, parent, agent, changes.context)
    task.setup = AgentSnapshot.of(agent)
    _count(task, entries)
    data = _data(task, entries)
    words = [entry.text or "" for entry in entries]
    own = [entry for entry in entries if not is_inherited(entry, task)]
    size = sum(map(jsontext.byte_size, [*_data(task, own), *(entry.text or "" for entry in own)]))
    with tasks.locked(parent.pk) as parent:
        _require_content(parent)
        admit()
        limits.admit_bytes(task.team, size)
        task.sensitive = masks.mask_of(parent).learn(agent.sensitive, *data).hear(*words).dump()
        _save(task, own)
        pictures.copy([each for each in kept if isinstance(each, Message) and not is_inherited(each, task)], task)
        tasks.reopen(task)
    log.info("task=%s agent=%s forked from=%s by=%s", task.pk, task.agent, parent.pk, actor.name)
    return task


def team_for(team: str, agent: Agent) -> str:
    """Return the team whose it is when this agent is tried on that team's material."""
    if team and agent.team and team != agent.team:
        problem = f"{agent.name} works for {agent.team}, who may not see this task of {team}."
        raise Invalid(problem, fields={"agent": problem})
    return team or agent.team or ""


def _require_content(task: Task) -> None:
    if task.erased_at:
        raise Conflict("This task's content was erased.")


def _apply(changes: Changes, entries: list[Entry], task: Task) -> None:
    message = last_message(entries)
    if message and changes.message is not None:
        message.text = _typed("message", changes.message)
        message.author = task.requester
    for proposal in last_calls(entries):
        if proposal.position in changes.results:
            _edit(proposal.result, _typed(f"result_{proposal.position}", changes.results[proposal.position]))
    if changes.new_message.strip():
        text = _typed("new_message", changes.new_message)
        entries.append(Message(task=task, after_round=task.forked_after or 0, author=task.requester, text=text))
    elif entries and is_reported_reply(entries[-1]):
        entries.pop()  # This is the answer that the fork is asked to give afresh.
    if needs_a_message(entries):
        problem = "The model has nothing to reply to here. Add a message, or fork from another round."
        raise Invalid(problem, fields={"new_message": problem})


def _typed(name: str, text: str) -> str:
    require_short(name, text, MAX_MESSAGE)
    if not text.strip():
        raise Invalid("An edited text cannot be empty.", fields={name: "This cannot be empty."})
    if HIDDEN in text:
        problem = f"The model would be sent {HIDDEN} as it stands. Type a value in its place, or undo your edit."
        raise Invalid(problem, fields={name: problem})
    return text


def _edit(result: ToolResult, text: str) -> None:
    result.text = text
    result.source = Source.EDITED
    said = as_dict(told(result))
    failed = said.get("ok") is False
    result.outcome = Outcome.FAILED if failed else Outcome.SUCCEEDED
    result.code = str(as_dict(said.get("error")).get("code", ""))[:80] if failed else ""


def _context(actor: AnyActor, task: Task, parent: Task, agent: Agent, given: dict[str, Any] | None) -> str:
    """Return the fork's context. Only the agent whose hook made a context trusts it, so another's hook makes it anew.

    An eval that runs no read gives its context to no tool, so it keeps its parent's.
    """
    if task.origin == Origin.EVAL:
        return parent.context
    if actor.account is None and parent.requester:  # A command has no name of its own to give the hook.
        actor = Actor(parent.requester, "command")
    if given is None and not (parent.ran_elsewhere or parent.origin == Origin.EVAL) and parent.agent == agent.name:
        return parent.context
    first_given = jsontext.loads_unrounded(parent.given_context or parent.context)
    return trusted_context(actor, agent, first_given if given is None else given)


def _count(task: Task, entries: list[Entry]) -> None:
    """Set the fork's title and its counts of requests and calls, as if it had made these entries itself."""
    task.requests = task.forked_after or 0  # Its rounds keep their numbers, though a sub-agent's are left out.
    for entry in entries:
        if isinstance(entry, Message):
            if entry.role == "user":
                task.title = task.title or title_of(entry.text)
                task.turn_requests = task.turn_calls = 0
        else:
            accepted = len(entry.proposed) if entry.is_accepted else 0
            task.turn_requests += 1
            task.calls += accepted
            task.turn_calls += accepted


def _data(task: Task, entries: list[Entry]) -> list[str]:
    calls = [proposal for round_ in rounds_of(entries) for proposal in round_.proposed]
    return [task.context, *(p.arguments or "" for p in calls), *(p.result.text for p in calls)]


def _save(task: Task, entries: list[Entry]) -> None:
    task.save(force_insert=True)
    Message.objects.bulk_create(entry for entry in entries if isinstance(entry, Message))
    rounds = Round.objects.bulk_create(rounds_of(entries))
    proposals = Proposal.objects.bulk_create(proposal for round_ in rounds for proposal in round_.proposed)
    ToolResult.objects.bulk_create(proposal.result for proposal in proposals)
