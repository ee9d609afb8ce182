"""What a fork takes over from its parent, ours or imported, as a history that its agent's provider will take.

A fork that a person makes stores its copy, since they may edit it. An eval forks a task once for each turn, so stored
copies would grow with the square of the turns. Its forks store only their own turn, and copy the rest when it is read.
"""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace

from loops.core import results
from loops.core.digests import digest
from loops.core.vocabulary import IN_DOUBT, Code, Outcome, StopReason
from loops.insight.models import SubAgentMark
from loops.models import AgentSnapshot, Message, Proposal, Round, Source, Task, ToolResult
from loops.models.screen import as_stored
from loops.models.transcript import Entry, load_transcript, operation_of, result_of, rounds_of
from loops.providers import wire_id, wire_name
from loops.tools.agent import Agent

NO_RESULT = results.refusal(Code.NOT_RUN, "No result was recorded for this call.")
_IN_DOUBT = replace(
    results.failure("OUTCOME_UNKNOWN", "This write was sent, and nobody knows yet whether it happened."),
    outcome=Outcome.UNKNOWN,
)


def is_inherited(entry: Entry, fork: Task) -> bool:
    """Whether a new fork leaves this entry of its history with its parent."""
    after = fork.forked_after or 0
    if not fork.is_eval:
        return False
    if isinstance(entry, Round):
        return entry.number <= after
    return entry.after_round < after


def inherited_rounds(task: Task) -> int:
    """Count the task's first rounds that are stored only with its parent. Older evals stored their own copies."""
    if task.is_eval and task.forked_after and not task.rounds.filter(number__lte=task.forked_after).exists():
        return task.forked_after
    return 0


def inherited(task: Task) -> list[Entry]:
    """Return what came before the task's own transcript. The messages are the parent's rows, and the rounds are
    unsaved.
    """
    if task.erased_at or not (inherited_rounds(task) and task.parent and task.setup):
        return []
    copier = Copier(task.parent, task.setup, task)
    entries = [entry for entry in spoken(without_sub_agents(task.parent)) if is_inherited(entry, task)]
    return [copier.round(entry) if isinstance(entry, Round) else entry for entry in entries]


def load_history(task: Task) -> list[Entry]:
    """Return whatever the task inherits, followed by its own transcript."""
    return [*inherited(task), *load_transcript(task)]


def without_sub_agents(task: Task) -> list[Entry]:
    """Return the history without its sub-agents' steps. A sub-agent's own log holds nothing else, and is kept whole."""
    entries = load_history(task)
    if not task.ran_elsewhere:
        return entries
    marks = list(SubAgentMark.objects.filter(task=task).values_list("round_id", "message_id"))
    rounds = {round_id for round_id, _ in marks}
    messages = {message_id for _, message_id in marks}
    main = [entry for entry in entries if entry.pk not in (rounds if isinstance(entry, Round) else messages)]
    return main if rounds_of(main) else entries


def was_sent(entry: Entry) -> bool:
    """Whether the model was sent it, or wrote it. An import holds more, and an agent brings its own instructions."""
    if isinstance(entry, Round):
        return True
    return entry.role in ("user", "assistant", "staff", "notice") and bool(entry.text.strip() or entry.attachments)


@as_stored()
def spoken(entries: Iterable[Entry]) -> list[Entry]:
    """What the model was sent, and what it wrote.

    A gate session keeps its agent's words apart from its calls. Here they join whatever the agent did next, since some
    providers refuse two turns of the assistant's in a row.
    """
    joined: list[Entry] = []
    for entry in filter(was_sent, entries):
        if joined and is_reported_reply(joined[-1]) and (isinstance(entry, Round) or is_reported_reply(entry)):
            entry = copy(entry)
            entry.text = "\n\n".join(filter(None, [joined.pop().text, entry.text]))
        joined.append(entry)
    return joined


def is_reported_reply(entry: Entry) -> bool:
    """Whether these are an outside agent's words, as its caller reported them to the gate."""
    return isinstance(entry, Message) and entry.role == "assistant"


class Copier:
    """Makes unsaved rows for the task `into`. Operations and attempts are never copied."""

    def __init__(self, source: Task, agent: Agent | AgentSnapshot, into: Task) -> None:
        self.model = agent.model
        self.into = into
        self.imported = source.ran_elsewhere
        if isinstance(agent, Agent):
            self.kinds = {name: tool.kind for name, tool in agent.tools.items()}
        else:
            self.kinds = {tool["name"]: tool["kind"] for tool in agent.value["tools"]}
        self.wire_ids: set[str] = set()

    def copy(self, entry: Entry) -> Entry:
        if isinstance(entry, Round):
            return self.round(entry)
        kept = ("after_round", "role", "author_id", "on_behalf_of", "text", "attachments")
        return Message(task=self.into, **{name: getattr(entry, name) for name in kept})

    def round(self, original: Round) -> Round:
        kept = ("number", "setup_id", "finish_reason", "text", "reasoning", "provider_calls", "stop_reason", "detail")
        round_ = Round(task=self.into, **{name: getattr(original, name) for name in kept})
        if self.imported:
            round_.finish_reason = "tool_calls" if original.proposed else "stop"
            round_.stop_reason = "" if original.proposed else StopReason.FINAL_ANSWER
        else:
            round_.message, round_.reasoning_scope = original.message, original.reasoning_scope
        round_.proposed = [self._proposal(proposal, round_) for proposal in original.proposed]
        return round_

    def _proposal(self, original: Proposal, round_: Round) -> Proposal:
        made = {name: getattr(original, name) for name in ("position", "call_id", "tool", "arguments", "kind")}
        proposal = Proposal(task=self.into, round=round_, **made)
        if original.tool in self.kinds:
            proposal.kind = self.kinds[original.tool]
        elif self.imported:
            proposal.kind = ""
        if self.imported:
            proposal.tool = wire_name(original.tool)
        if round_.is_accepted:
            sent_as = wire_id(self.model, original.wire_id, self.wire_ids)
            if sent_as != original.wire_id:  # The alias must come out the same each time that the round is copied.
                sent_as = wire_id(self.model, digest([round_.number, original.position])[:9], self.wire_ids)
            self.wire_ids.add(sent_as)
            proposal.alias = "" if sent_as == original.call_id else sent_as
        result = result_of(original)
        operation = None if result else operation_of(original)
        # Making a ToolResult attaches it to its proposal, so none of these needs a name.
        if result:
            source = result.source if result.source in (Source.SIMULATED, Source.EDITED) else Source.RECORDED
            ToolResult(proposal=proposal, outcome=result.outcome, code=result.code, text=result.text, source=source)
        elif operation and operation.state in IN_DOUBT:
            ToolResult.of(proposal, _IN_DOUBT, source=Source.RECORDED)
        else:
            ToolResult.of(proposal, NO_RESULT, source=Source.RECORDED)
        return proposal
