"""One call's row: what was decided about it, and what came of it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from console.pages.tasks.writes import Write
from loops.core.vocabulary import Code, Outcome, State
from loops.insight.models import Finding
from loops.models import Proposal, Source, ToolResult
from loops.models.transcript import result_of, told


class Verdict(NamedTuple):
    tone: str
    words: str
    why: str = ""


_REFUSALS: dict[str, str] = {
    Code.UNKNOWN_TOOL: "Unknown tool",
    Code.INVALID_ARGUMENTS: "Invalid arguments",
    Code.STALE_TOOL: "The tool has changed",
}
_BY_PEOPLE = (Code.REJECTED, Code.SENT_BACK, Code.EXPIRED)  # A fork copies these without their operations.
_WITHOUT_RESULT: dict[str, Verdict] = {
    State.PENDING: Verdict("plain", "Not run yet", "It runs only once it is approved."),
    State.APPROVED: Verdict("busy", "About to be sent"),
    State.DISPATCHED: Verdict("busy", "Sent", "Waiting for the tool’s answer."),
    State.UNKNOWN: Verdict("doubt", "Outcome unknown", "It may or may not have happened, and it is never sent again."),
}
_IN_THE_CALLER: dict[str, Verdict] = {
    State.APPROVED: Verdict("busy", "Not claimed yet", "The outside agent runs it, when it next asks."),
    State.DISPATCHED: Verdict("busy", "Claimed", "Waiting for the outside agent’s report."),
}
_SOURCES: dict[str, str] = {
    Source.REPLAYED: "The stored result of the earlier call. Nothing ran.",
    Source.RECORDED: "Taken from the original task. Nothing ran.",
    Source.SIMULATED: "A fork never runs a write. Nothing happened.",
    Source.EDITED: "Typed in by whoever made the fork. Nothing ran.",
}


@dataclass
class Call:
    proposal: Proposal
    imported: bool
    write: Write | None = None
    findings: list[Finding] = field(default_factory=list)
    recorded: bool = False
    gated: "Call | None" = None  # In a recording: the same call in its gate session.
    is_gated_otherwise: bool = False
    is_at_gate: bool = False  # Its result goes to an outside agent, and we cannot know what that tells its model.
    is_unrecorded: bool = False  # It came to the gate, and the recording that the page shows does not hold it.
    is_looping: bool = False  # In a task of our own: it is the third of its kind in a row.
    sub_agent_anchor: str = ""  # Of the run that it started.

    @property
    def anchor(self) -> str:
        if self.is_unrecorded:
            return f"gate-{self.proposal.round.number}"
        return f"call-{self.proposal.round.number}-{self.proposal.position + 1}"

    @property
    def result(self) -> ToolResult | None:
        return result_of(self.proposal)

    @property
    def is_unfetched(self) -> bool:
        """Whether this is a write whose result the outside agent has yet to fetch."""
        return bool(self.is_at_gate and self.write and self.result and not self.proposal.gate.collected)

    @cached_property
    def error(self) -> str:
        """The message that the model was given, if the call did not succeed."""
        if self.imported or not self.result or self.result.outcome == Outcome.SUCCEEDED:
            return ""
        match told(self.result):
            case {"error": {"message": str(message)}}:
                return message
        return ""

    @cached_property
    def decision(self) -> Verdict:
        """What validation made of the call, before anything ran."""
        result, round_ = self.result, self.proposal.round
        if not round_.is_accepted:
            return Verdict("bad", "Refused with its round", f"The whole reply was stopped: {round_.stop_reason}.")
        if result and result.source == Source.REPLAYED:
            return Verdict("plain", "Seen before", "An earlier call had this id, tool and argument text.")
        decided_elsewhere = result and (result.source == Source.SIMULATED or result.code in _BY_PEOPLE)
        refused = result and result.outcome == Outcome.REFUSED and result.code != Code.NOT_RUN
        if result and refused and not (self.write or decided_elsewhere):
            return Verdict("bad", _REFUSALS.get(result.code, "Refused by the tool’s check"), self.error)
        kind = f" · {self.proposal.kind}" if self.proposal.kind else ""
        return Verdict("good", f"Valid{kind}", "" if self.write else "Known tool, valid arguments.")

    @cached_property
    def outcome(self) -> Verdict:
        """What came of the call."""
        result = self.result
        if self.imported:
            return self._imported_outcome()
        if not result:
            return self._outcome_without_result()
        if result.source == Source.SIMULATED:
            return Verdict("plain", "Not run")
        if result.outcome == Outcome.UNKNOWN:
            return Verdict("doubt", "Unknown in the original", "It had been sent there, and may have happened.")
        if result.outcome == Outcome.ACCEPTED:
            return Verdict("busy", "Accepted by the service", "Its result says that it has not finished.")
        if result.outcome == Outcome.REFUSED:
            explained = self.decision.tone == "bad" or self.write
            return Verdict("plain", "Did not run", "" if explained else self.error)
        if result.outcome == Outcome.SUCCEEDED:
            return Verdict("good", "Succeeded")
        return Verdict("bad", "Failed", self.error)

    def _imported_outcome(self) -> Verdict:
        if not self.result:
            return Verdict("plain", "No result recorded" if self.recorded else "No result in the file")
        if self.result.outcome == Outcome.FAILED:
            return Verdict("bad", "Recorded as an error")
        return Verdict("plain", "Recorded")

    def _outcome_without_result(self) -> Verdict:
        if self.write:
            operation = self.write.operation
            if operation.waits_its_turn:
                return Verdict(
                    "plain", "Not run yet", "It is sent if the earlier writes happen, or else people decide."
                )
            if operation.by_caller and operation.state in _IN_THE_CALLER:
                return _IN_THE_CALLER[operation.state]
            if operation.state in _WITHOUT_RESULT:
                return _WITHOUT_RESULT[operation.state]
        return Verdict("plain", "No result yet")

    @property
    def source_note(self) -> str:
        return _SOURCES.get(self.result.source, "") if self.result and not self.imported else ""

    @property
    def is_problem(self) -> bool:
        if any(finding.severity != "info" for finding in self.findings) or self.outcome.tone in ("bad", "doubt"):
            return True
        if self.is_looping:
            return True
        if self.gated:
            return self.is_gated_otherwise or self.gated.is_problem
        if self.write:
            operation = self.write.operation
            return operation.contradicted or operation.state not in (State.SUCCEEDED, State.ACCEPTED)
        return not self.imported and self.decision.tone == "bad"
