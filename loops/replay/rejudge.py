"""Judge a task's recorded completions under an agent as it is today. No model, tool or hook runs."""

from collections import defaultdict
from dataclasses import dataclass
from decimal import Decimal

from loops import masks
from loops.core import jsontext
from loops.core.budget import Stop, overgrown, overspent
from loops.core.completion import Completion, ProposedCall, Usage
from loops.core.judge import judge
from loops.core.results import Result
from loops.core.vocabulary import Code, Outcome, StopReason
from loops.models import Attempt, Message, Proposal, Round, Task, ToolResult
from loops.models.transcript import Entry, operation_of, result_of, told
from loops.providers.chat import listed_calls, read_call
from loops.providers.shapes import as_dict, stored
from loops.replay.sendable import spoken
from loops.runner.loop.copies import Copier
from loops.runner.loop.history import History
from loops.tools.agent import Agent
from loops.tools.screening import screen


@dataclass(frozen=True)
class Ruling:
    """What the engine makes of a round or a call.

    `word` is a round's stop reason, or the code with which a call is refused. It is empty for one that is accepted.
    """

    word: str = ""
    detail: str = ""
    kind: str = ""  # Of an accepted call's tool, if that is known.


@dataclass(frozen=True)
class ReplayedCall:
    proposal: Proposal
    then: Ruling
    now: Ruling

    @property
    def differs(self) -> bool:
        then, now = self.then, self.now
        return then.word != now.word or bool(then.kind and now.kind and then.kind != now.kind)


@dataclass(frozen=True)
class ReplayedRound:
    round: Round
    completion: Completion
    then: Ruling
    now: Ruling | None  # None: an earlier round now ends the turn.
    calls: list[ReplayedCall]

    @property
    def differs(self) -> bool:
        return self.now is not None and self.then.word != self.now.word

    @property
    def changed_calls(self) -> list[ReplayedCall]:
        """The calls that are now judged otherwise. A round that now stops lists none, since that explains its calls."""
        return [call for call in self.calls if call.differs] if self.now and not self.now.word else []


@masks.as_stored()
def replay(task: Task, entries: list[Entry], agent: Agent) -> list[ReplayedRound]:
    """Judge each round and call again, on the history as it was recorded.

    The rounds and calls of an import count as having been accepted at the time.
    """
    state = _Replay(task, agent)
    replayed = []
    for entry in spoken(entries):
        if isinstance(entry, Message):
            state.hear(entry)
        else:
            replayed.append(state.judge(entry))
    return replayed


class _Replay:
    def __init__(self, task: Task, agent: Agent) -> None:
        self.agent = agent
        self.imported = task.ran_elsewhere
        self.history = History(agent, task)
        self.copier = Copier(task, agent, Task())
        self.requests = 0  # This and `calls` count within the present turn.
        self.calls = 0
        self.tokens = 0
        self.cost: Decimal | None = None
        self.stopped = False
        self.usage: dict[int, list[Usage]] = defaultdict(list)
        kinds = ("input", "cached", "output", "reasoning", "total", "cache_write")
        columns = ["round_number", *(f"{kind}_tokens" for kind in kinds)]
        for number, *counts in Attempt.objects.filter(task=task).values_list(*columns):
            self.usage[number].append(Usage(*counts))

    def hear(self, message: Message) -> None:
        self.history.add(message)
        if message.role == "user":
            self.requests = 0
            self.calls = 0
            self.stopped = False

    def judge(self, original: Round) -> ReplayedRound:
        round_ = self.copier.round(original)
        completion = self._completion(round_)
        then = Ruling(round_.stop_reason, round_.detail)
        now = None if self.stopped else self._ruling(round_, completion)
        # A replay does not run the agent's verify function, so an answer that it rejected stays rejected.
        if now and (then.word, now.word) == (StopReason.ANSWER_REJECTED, StopReason.FINAL_ANSWER):
            now = then
        if now and now.word and not then.word:
            self.stopped = True
        calls = [ReplayedCall(p, _recorded(p, round_), self._screened(p)) for p in original.proposed]
        self.history.add(round_)
        return ReplayedRound(original, completion, then, now, calls)

    def _ruling(self, round_: Round, completion: Completion) -> Ruling:
        budget = self.agent.budget
        why = overspent(budget, self.tokens, self.cost) or overgrown(budget, self.history.conversation.size)
        for usage in self.usage[round_.number]:
            self.tokens += usage.total or 0
            cost = self.agent.model.cost(usage)
            if cost is not None:
                self.cost = (self.cost or 0) + cost
        self.requests += 1
        used = self.history.usage(requests=self.requests, calls=self.calls, tokens=self.tokens, cost=self.cost)
        stop: Stop | None = why or judge(completion, used)
        if stop:
            return Ruling(stop.reason, stop.detail)
        self.calls += len(completion.calls)
        return Ruling()

    def _completion(self, round_: Round) -> Completion:
        """Rebuild the completion that a round was made from."""
        # Only the stored reply has each call's type.
        kinds = dict(enumerate(read_call(call).kind for call in listed_calls(as_dict(stored(round_.message)))))
        calls = []
        for position, proposal in enumerate(round_.proposed):
            call_id = proposal.call_id or None
            if call_id is None and self.imported:  # Some imported formats have no ids, which is no fault.
                call_id = proposal.alias
            calls.append(ProposedCall(call_id, proposal.tool, proposal.arguments, kinds.get(position, "function")))
        return Completion(round_.finish_reason, round_.text, tuple(calls))

    def _screened(self, proposal: Proposal) -> Ruling:
        screened = screen(self.agent, proposal.tool, proposal.arguments)
        if isinstance(screened, Result):
            return Ruling(screened.code, _message(ToolResult(text=screened.text)))
        kind = self.agent.tools[proposal.tool].kind
        result = result_of(proposal)
        limit = self.agent.budget.result_bytes
        size = jsontext.byte_size(result.text) if result and result.outcome == Outcome.SUCCEEDED else 0
        if kind == "read" and size > limit:
            return Ruling(Code.RESULT_TOO_LARGE, f"The result has {size:,} bytes, and the limit is {limit:,}.")
        return Ruling(kind=kind)


def _recorded(proposal: Proposal, round_: Round) -> Ruling:
    if not round_.is_accepted:
        return Ruling(Code.NOT_RUN)
    result = result_of(proposal)
    screened_out = result and result.outcome == Outcome.REFUSED and not operation_of(proposal)
    if result and screened_out and result.code in (Code.UNKNOWN_TOOL, Code.INVALID_ARGUMENTS):
        return Ruling(result.code, _message(result))
    return Ruling(kind="" if proposal.kind == "outside" else proposal.kind)


def _message(refusal: ToolResult) -> str:
    return str(as_dict(as_dict(told(refusal)).get("error")).get("message", ""))
