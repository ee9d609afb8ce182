"""Judge a whole reply of the model before any of it runs.

A reply is taken or refused as a whole, so that no call runs from a batch that was cut short or is malformed. The checks
go from how the reply ended, through the shape and ids of its calls, to the budget, and the first fault is the reason to
stop. They do no I/O, so the same usage and completion always give the same verdict, also in a replay. Each call's
arguments are judged later and alone, in `loops.tools.screening`.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from loops.core.budget import Budget, Stop, overgrown, overspent
from loops.core.completion import Completion, ProposedCall
from loops.core.jsontext import byte_size
from loops.core.markup import has_call_markup
from loops.core.vocabulary import StopReason

MAX_ID_LENGTH = 200
MAX_LENIENT_ID_LENGTH = 100_000  # LiteLLM keeps Gemini's thought signature in the id.


@dataclass(frozen=True)
class BudgetUsage:
    """Where the task stands once this completion is counted."""

    budget: Budget
    requests: int = 1  # For this user message, this completion included.
    calls: int = 0  # For this user message, before this completion.
    tokens: int = 0
    cost: Decimal | None = None
    history_bytes: int = 0  # Before this completion.
    lenient: bool = False  # The server is known to omit and reuse ids.
    tool_choice: str | None = None
    earlier: Mapping[str, tuple[str | None, str | None]] = field(default_factory=dict)  # id: name, argument text


def judge(completion: Completion, usage: BudgetUsage) -> Stop | None:
    """Return None if the reply's calls may run, and otherwise why the task stops. A good answer is `final_answer`."""
    if fault := _finish_fault(completion, usage) or _ignored_choice(completion, usage):
        return fault
    if completion.calls:
        return next(_batch_faults(completion, usage), None)
    if not completion.text or completion.text.isspace():
        return Stop(StopReason.EMPTY_ANSWER)
    if has_call_markup(completion.text):
        return Stop(StopReason.MARKUP_IN_ANSWER)
    return Stop(StopReason.FINAL_ANSWER)


def _finish_fault(completion: Completion, usage: BudgetUsage) -> Stop | None:
    """Check that the finish reason is a good one, and agrees with whether the reply has calls."""
    match completion.finish_reason, bool(completion.calls):
        case ("tool_calls", True) | ("stop", False):
            return None
        case "stop", True if usage.lenient:
            return None
        case "length", _:
            return Stop(StopReason.TRUNCATED)
        case "content_filter", _:
            return Stop(StopReason.CONTENT_FILTER, completion.refusal)
    calls = "with calls" if completion.calls else "without calls"
    return Stop(StopReason.INCONSISTENT_COMPLETION, f"The reply ended as {completion.finish_reason[:80]!r}, {calls}.")


def _ignored_choice(completion: Completion, usage: BudgetUsage) -> Stop | None:
    """Check that the server obeyed `tool_choice`. Any choice but "none" binds only the first request."""
    names = {call.name for call in completion.calls}
    match usage.tool_choice:
        case "none":
            obeyed = not names
        case choice if choice is None or usage.requests > 1:
            obeyed = True
        case "required":
            obeyed = bool(names)
        case name:
            obeyed = names == {name}
    if obeyed:
        return None
    return Stop(StopReason.INCONSISTENT_COMPLETION, f"The server ignored tool_choice={usage.tool_choice!r}.")


def _batch_faults(completion: Completion, usage: BudgetUsage) -> Iterator[Stop]:
    calls = completion.calls
    for number, call in enumerate(calls, 1):
        if flaw := _flaw(call, usage.lenient):
            yield Stop(StopReason.MALFORMED_CALL, f"Call {number} {flaw}.")
    if not usage.lenient:
        [(call_id, times)] = Counter(call.call_id for call in calls).most_common(1)
        if times > 1:
            yield Stop(StopReason.DUPLICATE_CALL_ID, f"The id {call_id!r} stands on {times} calls.")
        for call in calls:
            before = usage.earlier.get(call.call_id or "")
            if before and before != (call.name, call.arguments):
                yield Stop(StopReason.CALL_ID_CONFLICT, f"The id {call.call_id!r} stood for another call earlier.")
    yield from _exceeded_limits(completion, usage)


def _flaw(call: ProposedCall, lenient: bool) -> str | None:
    if call.kind != "function" and not (lenient and call.kind is None):
        return "is not a function call"
    if not call.call_id and not lenient:
        return "has no id"
    longest = MAX_LENIENT_ID_LENGTH if lenient else MAX_ID_LENGTH
    if len(call.call_id or "") > longest:
        return f"has an id of more than {longest:,} characters"
    if not call.name:
        return "has no name"
    if (call.arguments is None or call.sent_as_object) and not lenient:
        return "has no argument text"
    return None


def _exceeded_limits(completion: Completion, usage: BudgetUsage) -> Iterator[Stop]:
    budget = usage.budget
    sizes = [byte_size(call.arguments or "") for call in completion.calls]
    if len(sizes) > budget.batch:
        yield Stop(StopReason.BATCH_LIMIT, f"The reply has {len(sizes)} calls, and the limit is {budget.batch}.")
    if max(sizes) > budget.argument_bytes:
        detail = f"One call has {max(sizes):,} bytes of arguments, and the limit is {budget.argument_bytes:,}."
        yield Stop(StopReason.ARGUMENT_LIMIT, detail)
    if usage.requests >= budget.requests:
        yield Stop(StopReason.REQUEST_BUDGET, f"This was request {usage.requests} of {budget.requests}.")
    calls = usage.calls + len(sizes)
    if calls > budget.calls:
        yield Stop(StopReason.CALL_BUDGET, f"These would make {calls} calls, and the budget is {budget.calls}.")
    # If the reply alone overfills the history, no result of its calls could ever be reported.
    at_least = usage.history_bytes + byte_size(completion.text or "") + sum(sizes)
    yield from filter(None, [overspent(budget, usage.tokens, usage.cost), overgrown(budget, at_least)])
