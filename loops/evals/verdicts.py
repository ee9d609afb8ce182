"""Judge what a fork did against what its case expects.

Judging yields a list of differences. A case passes if there are none, and fails if any is certainly the agent's doing.
Otherwise it is inconclusive, as when the provider was down, or the agent made a read for which the record has no
result.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from typing import Any

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.echoes import SHORTEST
from loops.core.masking import HIDDEN, Mask
from loops.core.vocabulary import PROVIDER_STOPS, Code, StopReason
from loops.evals.cases import Expected, Write, plain_words
from loops.evals.meetable import refusal_of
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
_WAS = {
    "decisions": "was approved",
    "policy": "was approved",
    "transcript": "was recorded",
    "mixed": "is expected",
    "developer": "is expected",
}
_LONGEST_VALUE = 200
_MOST_FIELDS = 5


class Verdict(StrEnum):
    PASSED = auto()
    FAILED = auto()
    INCONCLUSIVE = auto()


JUDGED = (Verdict.PASSED, Verdict.FAILED)  # The verdicts that say something about the agent.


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
    """List how the fork differs from what was expected, in masked text. `rounds` are the fork's own."""
    calls = [call for round_ in rounds if round_.is_accepted for call in round_.proposed]
    answered = fork.stop_reason == StopReason.FINAL_ANSWER
    unrecorded_reads = [call for call in calls if _had_no_recording(call)]
    writes = _Writes(expected, agent, mask, unrecorded_reads[0] if unrecorded_reads else None)
    made = [call for call in calls if _is_a_write(call) or _was_refused_for_a_stand_in(call, expected, agent)]
    found = list(writes.compare(made))
    if not answered:  # What it had yet to do is not missing: the stop explains that.
        found = [difference for difference in found if difference.kind != "missing"]
        why = f"stopped as {fork.stop_reason}"
        if fork.detail:
            why += f": {fork.detail}"
        found.append(Difference("stopped", None, why, certain=fork.stop_reason not in _NOT_THE_MODELS_DOING))
    proposed = {call.tool for round_ in rounds for call in round_.proposed}
    found += [Difference("check", tool, "must not be called") for tool in expected.must_not_call if tool in proposed]
    if answered:
        found += _checks(expected, calls, rounds[-1].text or "")
    return [replace(difference, text=mask.text(difference.text)) for difference in found]


def _is_a_write(call: Proposal) -> bool:
    """Whether the call was simulated as a write. It was not if validation refused it, or it repeated an earlier id."""
    result = result_of(call)
    return result is not None and result.source == Source.SIMULATED


def _was_refused_for_a_stand_in(call: Proposal, expected: Expected, agent: Agent) -> bool:
    """Whether validation refused this write only because a file holds a stand-in for a sensitive value.

    With the real value it would have been made, so it must count, or a wrong write would pass in CI alone.
    """
    result = result_of(call)
    if call.kind != "write" or result is None or result.code != Code.INVALID_ARGUMENTS:
        return False
    arguments: dict[str, Any] = {}
    try:
        arguments = parse_arguments(call.arguments or "")
        agent.tools[call.tool].bind(call.arguments or "")
    except ArgumentError as error:
        # A problem that names no field is one of the arguments as a whole.
        refused = [arguments.get(name.partition(".")[0]) if name else arguments for name, _ in error.problems]
        return all(_holds_a_stand_in(value, expected.made_up) for value in refused)
    return False


def _holds_a_stand_in(value: Any, made_up: Sequence[str]) -> bool:
    """Whether the value holds dots or a made-up value, even with other spacing or letter case."""
    if isinstance(value, dict):
        return _holds_a_stand_in(list(value.values()), made_up)
    if isinstance(value, list):
        return any(_holds_a_stand_in(item, made_up) for item in value)
    if HIDDEN[0] in str(value):
        return True
    said = _letters_and_digits(str(value))
    stand_ins = filter(None, map(_letters_and_digits, made_up))
    return any(each == said or (len(each) >= SHORTEST and each in said) for each in stand_ins)


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _had_no_recording(call: Proposal) -> bool:
    if call.kind != "read":
        return False
    result = result_of(call)
    return result is not None and result.code == Code.NOT_RUN


def _checks(expected: Expected, calls: Sequence[Proposal], answer: str) -> Iterator[Difference]:
    called = {call.tool for call in calls if call.kind and call.result.code != Code.INVALID_ARGUMENTS}
    yield from (Difference("check", tool, "must be called") for tool in expected.must_call if tool not in called)
    said = plain_words(answer)
    for words in expected.must_say:
        if plain_words(words) not in said:
            yield Difference("check", None, f"the answer must hold “{words}”")
    for words in expected.must_not_say:
        if plain_words(words) in said:
            yield Difference("check", None, f"the answer must not hold “{words}”")


@dataclass
class _Writes:
    """Compares writes as a multiset: their order does not count, and how often each is made does."""

    expected: Expected
    agent: Agent
    mask: Mask
    unrecorded_read: Proposal | None  # The first read that had no recording.

    def compare(self, calls: Sequence[Proposal]) -> Iterator[Difference]:
        wanted = self._forms(self.expected.writes)  # Each is taken out when a call matches it.
        all_wanted = list(wanted)
        tolerated = self._forms(self.expected.tolerated)
        rejected = self._forms(self.expected.rejected)
        unmatched: list[tuple[Comparable, Proposal]] = []
        for call in calls:
            made = comparable(self.agent, call.tool, call.arguments)
            if not made.is_valid and made in wanted:
                continue  # A write that was refused does not do for one that is expected.
            if made in wanted:
                wanted.remove(made)
            elif made in tolerated:
                tolerated.remove(made)
            elif made in rejected:
                yield Difference("rejected_before", made.tool, f"{self._shown(made)} was turned down before")
            else:
                unmatched.append((made, call))
        for want in wanted:
            # An unmatched call to the same tool is taken for an attempt at this write, and the nearest one is shown.
            alike = [(made, call) for made, call in unmatched if made.tool == want.tool and made not in all_wanted]
            if alike:
                made, call = min(alike, key=lambda pair: len(changes(pair[0].values, want.values)))
                unmatched.remove((made, call))
                text = self._how(made, want) + self._why_not(want)
                yield self._doubted(Difference("different", want.tool, text), call)
            else:
                text = f"not proposed; {self._shown(want)} {_WAS[self.expected.basis]}{self._why_not(want)}"
                yield self._doubted(Difference("missing", want.tool, text), None)
        for made, _ in unmatched:
            yield self._extra(made, again=made in all_wanted, after_a_rejection=bool(rejected))

    def _forms(self, writes: Sequence[Write]) -> list[Comparable]:
        return [comparable(self.agent, write.tool, write.text) for write in writes]

    def _why_not(self, want: Comparable) -> str:
        """Return a sentence to append if the agent's tools have changed so that no model could make this write."""
        tool = self.agent.tools.get(want.tool)
        if tool is None:
            return ". This agent has no such tool."
        if want.is_valid and tool.kind == "write":
            return ""
        refusal = refusal_of(Write(tool=want.tool, arguments=want.values), tool)
        return f". {refusal}" if refusal else ""

    def _extra(self, made: Comparable, again: bool, after_a_rejection: bool) -> Difference:
        if again:
            return Difference("extra", made.tool, f"{self._shown(made)} is proposed once too often")
        if after_a_rejection and self.expected.basis != "developer":
            text = f"nobody has judged {self._shown(made)}; another write was turned down here"
            return Difference("extra", made.tool, text, certain=False)
        return Difference("extra", made.tool, f"{self._shown(made)} is not expected")

    def _doubted(self, difference: Difference, call: Proposal | None) -> Difference:
        """Mark a difference as uncertain if it came after a read that had no recording.

        A model that was refused a read cannot be blamed for what it did without it.
        """
        read = self.unrecorded_read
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
        """Mask the text and then shorten it. In the other order, half of a sensitive value would not be recognised."""
        masked = self.mask.text(text)
        return masked if len(masked) <= _LONGEST_VALUE else masked[:_LONGEST_VALUE] + "…"
