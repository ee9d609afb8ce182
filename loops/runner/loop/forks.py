"""What a call gets in a fork, in place of running.

A fork's write never runs. It is told that it succeeded, or in an eval whatever the parent's equal write was told. A
read gets what the parent's equal read got, unless the fork reads live. The parent may have made that read several
times, with other results after each write, so the one is chosen that had seen as many writes as the fork has made.
"""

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
class _ParentCall:
    call: Proposal
    writes: int  # How many writes lie between the fork's point and this call; negative before that point.
    is_later: bool  # Whether it comes after the fork's point.


class StandIns:
    """Serves the calls of one round, in their order."""

    def __init__(self, task: Task, agent: Agent) -> None:
        self.task = task
        self.agent = agent
        self._this_round: list[Proposal] = []

    def result_for(self, proposal: Proposal) -> ToolResult | None:
        """Return the call's stand-in result, or None for a read that is to run live."""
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
        """Return the result that a person typed in for this call, or else the parent's nearest result."""
        wanted = self._comparable(proposal)
        for call in self._own:
            if call.result.source == Source.EDITED and self._matches(call, wanted):
                return _copy(call.result)
        alike = [
            made
            for made in self._parents
            if made.call.result.outcome != Outcome.REFUSED and self._matches(made.call, wanted)
        ]
        if not alike:
            return None
        writes = sum(map(self._wrote, self._since_the_fork))
        nearest = min(abs(made.writes - writes) for made in alike)
        alike = [made for made in alike if abs(made.writes - writes) == nearest]
        # A model that polls gets the parent's answers in their order, and then the last one again.
        repeats = 0
        for call in self._since_the_fork:
            if self._wrote(call):
                repeats = 0
            elif self._matches(call, wanted):
                repeats += 1
        unused = [made for made in alike if made.is_later][repeats:]
        chosen = unused[0] if unused else alike[-1]
        return _copy(chosen.call.result)

    def _recorded_write(self, proposal: Proposal) -> Result | None:
        wanted = self._comparable(proposal)
        later = (made.call for made in self._parents if made.is_later and made.call.tool == proposal.tool)
        answers = (self._answer_to(call, wanted) for call in later)
        alike = [answer for answer in answers if answer]
        if wanted in self._overruling:  # Told that the right write was rejected, a model would go on to a wrong one.
            alike = list(filter(_went_through, alike))
        repeats = sum(self._matches(call, wanted) for call in self._since_the_fork)
        return alike[min(repeats, len(alike) - 1)] if alike else None

    def _answer_to(self, call: Proposal, wanted: Comparable) -> Result | None:
        """Return the parent's result, if its write was the wanted one as proposed or as a person edited it."""
        if self._matches(call, wanted):
            return _copy(call.result)
        said = as_dict(told(call.result))
        edited = said.pop("edited_arguments", None)
        if edited is None or comparable(self.agent, call.tool, jsontext.dumps(edited)) != wanted:
            return None
        said.pop("note", None)  # This model asks for what the person made of it, so nothing was changed.
        return Result(Outcome(call.result.outcome), jsontext.dumps(said), call.result.code)

    @cached_property
    def _overruling(self) -> list[Comparable]:
        """The writes that a person's correction of this eval's case expects."""
        writes = self.task.trial.case.overruling_writes if hasattr(self.task, "trial") else []
        return [comparable(self.agent, write["tool"], jsontext.dumps(write["arguments"])) for write in writes]

    @cached_property
    def _own(self) -> list[Proposal]:
        return _answered(self.task.pk)

    @property
    def _since_the_fork(self) -> list[Proposal]:
        return [*filter(self._is_later, self._own), *self._this_round]

    @cached_property
    def _parents(self) -> list[_ParentCall]:
        calls = _answered(self.task.parent_id or "")
        writes = -sum(self._wrote(call) for call in calls if not self._is_later(call))
        made = []
        for call in calls:
            made.append(_ParentCall(call, writes, self._is_later(call)))
            writes += self._wrote(call)
        return made

    def _is_later(self, call: Proposal) -> bool:
        return call.round.number > (self.task.forked_after or 0)

    def _wrote(self, call: Proposal) -> bool:
        tool = self.agent.tools.get(call.tool)
        return bool(tool and tool.kind == "write" and call.result.outcome not in (Outcome.REFUSED, Outcome.FAILED))

    def _comparable(self, call: Proposal) -> Comparable:
        return comparable(self.agent, call.tool, call.arguments)

    def _matches(self, call: Proposal, wanted: Comparable) -> bool:
        return call.tool == wanted.tool and self._comparable(call) == wanted


def _answered(task_id: str) -> list[Proposal]:
    """Return the task's calls that a tool or a person answered. The results' texts are loaded only when needed."""
    needed = ("tool", "arguments", "round__number", "result__outcome", "result__code", "result__source")
    calls = Proposal.objects.filter(task_id=task_id).select_related("round", "result").only(*needed).order_by("id")
    answered = []
    for call in calls:
        result = result_of(call)
        if result and result.code not in _NOT_THE_TOOLS and result.source != Source.REPLAYED:
            answered.append(call)
    return answered


def _went_through(result: Result) -> bool:
    """Whether it says that the write happened as it was proposed. A recording has only the text to tell by."""
    said = as_dict(stored(result.text))
    is_error = result.outcome in (Outcome.REFUSED, Outcome.FAILED) or said.get("ok") is False
    return not is_error and "edited_arguments" not in said


def _copy(result: ToolResult) -> Result:
    return Result(Outcome(result.outcome), result.text, result.code)
