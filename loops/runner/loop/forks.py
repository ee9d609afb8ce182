"""What a call gets in a fork, in place of running."""

from dataclasses import dataclass
from functools import cached_property

from loops.core import jsontext, results
from loops.core.results import Result
from loops.core.vocabulary import Code, Outcome
from loops.models import Proposal, Source, Task, ToolResult
from loops.models.transcript import result_of, told
from loops.providers.shapes import as_dict, stored
from loops.tools.agent import Agent
from loops.tools.comparing import Comparable, comparable

_SIMULATED = results.success({"simulated": True, "note": "This is an experiment: go on as if the write had succeeded."})
_UNRECORDED = results.refusal(Code.NOT_RUN, "This fork reuses recorded results, and none was recorded for this call.")
_NOT_THE_TOOLS = (Code.NOT_RUN, Code.UNKNOWN_TOOL, Code.INVALID_ARGUMENTS)


@dataclass(frozen=True)
class _Made:
    call: Proposal
    writes: int  # How many writes lie between the fork's point and this call; negative before that point.
    is_later: bool


class StandIns:
    """Serves the calls of one round, in their order."""

    def __init__(self, task: Task, agent: Agent) -> None:
        self.task, self.agent = task, agent
        self._this_round: list[Proposal] = []

    def result_for(self, proposal: Proposal) -> ToolResult | None:
        """None only for a read that is to run live."""
        if proposal.kind != "read":
            recorded = self._recorded_write(proposal) if self.task.is_eval else None
            result = ToolResult.of(proposal, recorded or _SIMULATED, source=Source.SIMULATED)
        elif self.task.reads_live:
            return None
        elif recorded := self._recorded_read(proposal):
            result = ToolResult.of(proposal, recorded, source=Source.RECORDED)
        else:
            result = ToolResult.of(proposal, _UNRECORDED)
        self._this_round.append(proposal)
        return result

    def _recorded_read(self, proposal: Proposal) -> Result | None:
        """What was typed in for this call; or else the parent's result from when it had written as much as we have."""
        wanted = self._form(proposal)
        for call in self._own:
            if call.result.source == Source.EDITED and self._is(call, wanted):
                return _copy(call.result)
        alike = [m for m in self._parents if m.call.result.outcome != Outcome.REFUSED and self._is(m.call, wanted)]
        writes = sum(map(self._wrote, self._since_the_fork))
        nearest = min((abs(made.writes - writes) for made in alike), default=0)
        alike = [made for made in alike if abs(made.writes - writes) == nearest]
        repeats = 0
        for call in self._since_the_fork:
            repeats = 0 if self._wrote(call) else repeats + self._is(call, wanted)
        later = [made for made in alike if made.is_later][repeats:]
        return _copy((later[0] if later else alike[-1]).call.result) if alike else None

    def _recorded_write(self, proposal: Proposal) -> Result | None:
        wanted = self._form(proposal)
        later = (made.call for made in self._parents if made.is_later and made.call.tool == proposal.tool)
        alike = [result for call in later if (result := self._answer_to(call, wanted))]
        if wanted in self._overruling:  # Told that the right write was rejected, a model would go on to a wrong one.
            alike = list(filter(_went_through, alike))
        repeats = sum(self._is(call, wanted) for call in self._since_the_fork)
        return alike[min(repeats, len(alike) - 1)] if alike else None

    def _answer_to(self, call: Proposal, wanted: Comparable) -> Result | None:
        if self._is(call, wanted):
            return _copy(call.result)
        said = as_dict(told(call.result))
        edited = said.pop("edited_arguments", None)
        if edited is None or comparable(self.agent, call.tool, jsontext.dumps(edited)) != wanted:
            return None
        said.pop("note", None)  # This model asks for what the person made of it, so nothing was changed.
        return Result(Outcome(call.result.outcome), jsontext.dumps(said), call.result.code)

    @cached_property
    def _overruling(self) -> list[Comparable]:
        """What a correction of this eval's case expects."""
        writes = self.task.trial.case.overruling_writes if hasattr(self.task, "trial") else []
        return [comparable(self.agent, write["tool"], jsontext.dumps(write["arguments"])) for write in writes]

    @cached_property
    def _own(self) -> list[Proposal]:
        return _answered(self.task.pk)

    @property
    def _since_the_fork(self) -> list[Proposal]:
        return [*filter(self._is_later, self._own), *self._this_round]

    @cached_property
    def _parents(self) -> list[_Made]:
        calls = _answered(self.task.parent_id or "")
        writes, made = -sum(self._wrote(call) for call in calls if not self._is_later(call)), []
        for call in calls:
            made.append(_Made(call, writes, self._is_later(call)))
            writes += self._wrote(call)
        return made

    def _is_later(self, call: Proposal) -> bool:
        return call.round.number > (self.task.forked_after or 0)

    def _wrote(self, call: Proposal) -> bool:
        tool = self.agent.tools.get(call.tool)
        return bool(tool and tool.kind == "write" and call.result.outcome not in (Outcome.REFUSED, Outcome.FAILED))

    def _form(self, call: Proposal) -> Comparable:
        return comparable(self.agent, call.tool, call.arguments)

    def _is(self, call: Proposal, wanted: Comparable) -> bool:
        return call.tool == wanted.tool and self._form(call) == wanted


def _answered(task_id: str) -> list[Proposal]:
    """Without the results' texts, of which few are needed."""
    needed = ("tool", "arguments", "round__number", "result__outcome", "result__code", "result__source")
    calls = Proposal.objects.filter(task_id=task_id).select_related("round", "result").only(*needed).order_by("id")
    return [
        call
        for call in calls
        if (result := result_of(call)) and result.code not in _NOT_THE_TOOLS and result.source != Source.REPLAYED
    ]


def _went_through(result: Result) -> bool:
    """Whether it says that the write happened as it was proposed. A recording has only the text to tell by."""
    said = as_dict(stored(result.text))
    is_error = result.outcome in (Outcome.REFUSED, Outcome.FAILED) or said.get("ok") is False
    return not is_error and "edited_arguments" not in said


def _copy(result: ToolResult) -> Result:
    return Result(Outcome(result.outcome), result.text, result.code)
