"""Judge what a fork did against what its case expects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any

from loops.core import jsontext
from loops.core.masking import HIDDEN, Mask
from loops.core.vocabulary import PROVIDER_STOPS, Code, StopReason
from loops.evals.cases import Expected, Write
from loops.models import Proposal, Round, Source, Task
from loops.models.transcript import result_of
from loops.tools.agent import Agent
from loops.tools.comparing import Comparable, comparable
from loops.transcripts.diff import ABSENT, changes

_NOT_THE_MODELS_DOING = PROVIDER_STOPS | {
    StopReason.CANCELLED,
    StopReason.DEADLINE,
    StopReason.AGENT_UNAVAILABLE,
    StopReason.INTERNAL_ERROR,
}
_WAS = {"decisions": "was approved", "policy": "was approved", "transcript": "was recorded", "developer": "is expected"}
_LONGEST_VALUE, _MOST_FIELDS = 200, 5


class Verdict(StrEnum):
    PASSED = auto()
    FAILED = auto()
    INCONCLUSIVE = auto()


@dataclass(frozen=True)
class Difference:
    kind: str  # missing, extra, different, rejected_before, check or stopped.
    tool: str | None
    text: str
    certain: bool = field(default=True, compare=False)  # False where it may not be the agent's fault.


def verdict_of(differences: Sequence[Difference]) -> Verdict:
    if any(difference.certain for difference in differences):
        return Verdict.FAILED
    return Verdict.INCONCLUSIVE if differences else Verdict.PASSED


def not_judged(why: str) -> list[Difference]:
    return [Difference("stopped", None, why, certain=False)]


def judge(expected: Expected, fork: Task, rounds: Sequence[Round], agent: Agent, mask: Mask) -> list[Difference]:
    """`rounds` are the fork's own. Every text that this returns is masked."""
    calls = [call for round_ in rounds if round_.is_accepted for call in round_.proposed]
    answered = fork.stop_reason == StopReason.FINAL_ANSWER
    writes = _Writes(expected, agent, mask, next(filter(_had_no_recording, calls), None))
    found = list(writes.compare([call for call in calls if _is_a_write(call)]))
    if not answered:  # What it had yet to do is not missing: the stop explains that.
        found = [difference for difference in found if difference.kind != "missing"]
        why = f"stopped as {fork.stop_reason}" + (f": {fork.detail}" if fork.detail else "")
        found.append(Difference("stopped", None, why, certain=fork.stop_reason not in _NOT_THE_MODELS_DOING))
    proposed = {call.tool for round_ in rounds for call in round_.proposed}
    found += [Difference("check", tool, "must not be called") for tool in expected.must_not_call if tool in proposed]
    if answered:
        found += _checks(expected, calls, rounds[-1].text or "")
    return [replace(difference, text=mask.text(difference.text)) for difference in found]


def _is_a_write(call: Proposal) -> bool:
    """Not one that validation refused, nor one that only repeats an earlier call's id."""
    return (result := result_of(call)) is not None and result.source == Source.SIMULATED


def _had_no_recording(call: Proposal) -> bool:
    return call.kind == "read" and (result := result_of(call)) is not None and result.code == Code.NOT_RUN


def _checks(expected: Expected, calls: Sequence[Proposal], answer: str) -> Iterator[Difference]:
    called = {call.tool for call in calls if call.kind and call.result.code != Code.INVALID_ARGUMENTS}
    yield from (Difference("check", tool, "must be called") for tool in expected.must_call if tool not in called)
    said = _plain(answer)
    for words in expected.must_say:
        if _plain(words) not in said:
            yield Difference("check", None, f"the answer must hold “{words}”")
    for words in expected.must_not_say:
        if _plain(words) in said:
            yield Difference("check", None, f"the answer must not hold “{words}”")


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


@dataclass
class _Writes:
    """Compares writes as a multiset: their order does not count, and how often each is made does."""

    expected: Expected
    agent: Agent
    mask: Mask
    blind_read: Proposal | None  # The first read that had no recording.

    def compare(self, calls: Sequence[Proposal]) -> Iterator[Difference]:
        wanted, tolerated = self._forms(self.expected.writes), self._forms(self.expected.tolerated)
        judged, rejected = list(wanted), self._forms(self.expected.rejected)
        unmatched: list[tuple[Comparable, Proposal]] = []
        for call in calls:
            made = comparable(self.agent, call.tool, call.arguments)
            if made in wanted:
                wanted.remove(made)
            elif made in tolerated:
                tolerated.remove(made)
            elif made in rejected:
                yield Difference("rejected_before", made.tool, f"{self._shown(made)} was turned down before")
            else:
                unmatched.append((made, call))
        for want in wanted:
            alike = [pair for pair in unmatched if pair[0].tool == want.tool and pair[0] not in judged]
            if nearest := min(alike, key=lambda pair: len(changes(pair[0].values, want.values)), default=None):
                unmatched.remove(nearest)
                yield self._doubted(Difference("different", want.tool, self._how(nearest[0], want)), nearest[1])
            else:
                text = f"not proposed; {self._shown(want)} {_WAS[self.expected.basis]}"
                yield self._doubted(Difference("missing", want.tool, text), None)
        yield from (self._extra(made, made in judged, bool(rejected)) for made, _ in unmatched)

    def _forms(self, writes: Sequence[Write]) -> list[Comparable]:
        return [comparable(self.agent, write.tool, write.text) for write in writes]

    def _extra(self, made: Comparable, again: bool, after_a_rejection: bool) -> Difference:
        if again:
            return Difference("extra", made.tool, f"{self._shown(made)} is proposed once too often")
        if after_a_rejection and self.expected.basis != "developer":
            text = f"nobody has judged {self._shown(made)}; another write was turned down here"
            return Difference("extra", made.tool, text, certain=False)
        return Difference("extra", made.tool, f"{self._shown(made)} is not expected")

    def _doubted(self, difference: Difference, call: Proposal | None) -> Difference:
        """A model that was refused a read cannot be blamed for what it did without it."""
        read = self.blind_read
        if read is None or (call and call.round.number <= read.round.number):
            return difference
        text = f"{difference.text} (after {read.tool} {self._cut(self.mask.json(read.arguments or ''))}, "
        return replace(difference, text=text + "which has no recording)", certain=False)

    def _how(self, made: Comparable, want: Comparable) -> str:
        was = _WAS[self.expected.basis]
        shown = changes(self.mask.value(made.values), self.mask.value(want.values))
        said = [f"{path} is {self._value(now)}; {self._value(then)} {was}" for path, now, then in shown[:_MOST_FIELDS]]
        if len(shown) > _MOST_FIELDS:
            said.append(f"and {len(shown) - _MOST_FIELDS} more")
        return ", ".join(said) or f"a hidden value ({HIDDEN}) is not the one that {was}"

    def _shown(self, write: Comparable) -> str:
        return self._cut(jsontext.dumps(self.mask.value(write.values)))

    def _value(self, value: Any) -> str:
        return "nothing" if value is ABSENT else self._cut(jsontext.dumps(value))

    def _cut(self, text: str) -> str:
        """Masked first, since half of a sensitive value would not be recognised."""
        masked = self.mask.text(text)
        return masked if len(masked) <= _LONGEST_VALUE else masked[:_LONGEST_VALUE] + "…"
