"""Copy a transcript, ours or imported, into a history that an agent's provider will take."""

from collections.abc import Iterable
from dataclasses import replace

from loops.core import results
from loops.core.vocabulary import IN_DOUBT, Code, Outcome, StopReason
from loops.insight.models import SubAgentMark
from loops.models import Message, Proposal, Round, Source, Task, ToolResult
from loops.models.transcript import Entry, load_transcript, operation_of, result_of, rounds_of
from loops.providers import wire_id, wire_name
from loops.tools.agent import Agent

NO_RESULT = results.refusal(Code.NOT_RUN, "No result was recorded for this call.")
_IN_DOUBT = replace(
    results.failure("OUTCOME_UNKNOWN", "This write was sent, and nobody knows yet whether it happened."),
    outcome=Outcome.UNKNOWN,
)


def main_conversation(task: Task) -> list[Entry]:
    """The transcript without its sub-agents' steps. A sub-agent's own log holds nothing else, and is kept whole."""
    entries = load_transcript(task)
    if not task.ran_elsewhere:
        return entries
    marks = list(SubAgentMark.objects.filter(task=task).values_list("round_id", "message_id"))
    rounds, messages = {each for each, _ in marks}, {each for _, each in marks}
    main = [entry for entry in entries if entry.pk not in (rounds if isinstance(entry, Round) else messages)]
    return main if rounds_of(main) else entries


def spoken(entries: Iterable[Entry]) -> list[Entry]:
    """What the model was sent, and its rounds: an import holds more, and an agent brings its own instructions."""
    return [entry for entry in entries if isinstance(entry, Round) or _was_said(entry)]


def _was_said(message: Message) -> bool:
    return message.role in ("user", "staff", "notice") and bool(message.text.strip() or message.attachments)


class Copier:
    """Makes unsaved rows for the task `into`. Operations and attempts are never copied."""

    def __init__(self, source: Task, agent: Agent, into: Task) -> None:
        self.agent, self.into, self.imported = agent, into, source.ran_elsewhere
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
        if tool := self.agent.tools.get(original.tool):
            proposal.kind = tool.kind
        elif self.imported:
            proposal.kind = ""
        if self.imported:
            proposal.tool = wire_name(original.tool)
        if round_.is_accepted:
            sent_as = wire_id(self.agent.model, original.wire_id, self.wire_ids)
            self.wire_ids.add(sent_as)
            proposal.alias = "" if sent_as == original.call_id else sent_as
        if result := result_of(original):
            source = result.source if result.source in (Source.SIMULATED, Source.EDITED) else Source.RECORDED
            ToolResult(proposal=proposal, outcome=result.outcome, code=result.code, text=result.text, source=source)
        elif (operation := operation_of(original)) and operation.state in IN_DOUBT:
            ToolResult.of(proposal, _IN_DOUBT, source=Source.RECORDED)
        else:
            ToolResult.of(proposal, NO_RESULT, source=Source.RECORDED)
        return proposal
