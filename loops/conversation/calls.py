"""Tell which recorded call is which gated call.

An agent that is both recorded and gated shows us each call twice: in the model's reply, and when it comes to the gate.
Paired, they count once, and they say whether a recorded message came before a write or after it.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable
from typing import NamedTuple

from loops.conversation.members import Conversation
from loops.core.sameness import rounded_text
from loops.models import Proposal, Task


class Call(NamedTuple):
    pk: int
    round_number: int
    call_id: str | None
    tool: str
    arguments: str


_ADAPTERS_PREFIX = re.compile(r"^[0-9a-f]{24}\.[0-9]+-")  # What our clients' `call_id` puts before the model's id.
# Servers reuse ids, and clients add to them. So calls are paired by both, then by the id, and then by what was asked.
_PAIRED_BY: tuple[Callable[[Call], Hashable], ...] = (
    lambda call: (call.call_id, call.tool, call.arguments),
    lambda call: (call.call_id, call.tool),
    lambda call: (call.tool, call.arguments),
)


def gated_calls(recording: Task, session: Task) -> dict[int, int]:
    """Map the id of each recorded proposal that went through the gate to that of the session's proposal."""
    return {recorded.pk: gated.pk for recorded, gated in pairs_of(recording, session).items()}


def doubled_calls(conversations: Collection[Conversation]) -> dict[str, set[int]]:
    """Give the ids of the proposals that another task of their conversation holds too, by the id of their task.

    They are a recording's calls that came to the gate, and all those of a second recording. Without them, each of a
    conversation's calls counts once.
    """
    joined = [each for each in conversations if len(each.tasks) > 1]
    calls = _calls_of([task.pk for each in joined for task in each.tasks])
    doubled: dict[str, set[int]] = defaultdict(set)
    for each in joined:
        for task in each.tasks[1:]:
            is_main = task == each.recording
            copies = _paired(calls[task.pk], calls[each.lead.pk]) if is_main else calls[task.pk]
            doubled[task.pk] = {call.pk for call in copies}
    return doubled


def tool_meant_by(name: str, tools: Collection[str]) -> str | None:
    """Find the tool that a recorded name stands for.

    MCP clients put the server's name before a tool's, so a model may know `refund` as `mcp__desk__refund`.
    """
    fitting = [tool for tool in tools if name == tool or name.endswith((f"_{tool}", f"-{tool}", f".{tool}"))]
    return max(fitting, key=len, default=None)


def pairs_of(recording: Task, session: Task) -> dict[Call, Call]:
    """Map each recorded call that went through the gate to the session's call."""
    calls = _calls_of([recording.pk, session.pk])
    return _paired(calls[recording.pk], calls[session.pk])


def _paired(recorded: list[Call], gated: list[Call]) -> dict[Call, Call]:
    """Pair recorded calls with gated ones, by the surest evidence first. Each call is paired once, in order."""
    tools = {call.tool for call in gated}
    pairs: dict[Call, Call] = {}
    for key_of in (*_PAIRED_BY, lambda call: (tool_meant_by(call.tool, tools), call.arguments)):
        free: dict[Hashable, deque[Call]] = defaultdict(deque)
        taken = set(pairs.values())
        for call in gated:
            if call not in taken:
                free[key_of(call)].append(call)
        for call in recorded:
            if call not in pairs and free[key_of(call)]:
                pairs[call] = free[key_of(call)].popleft()
    return pairs


def _calls_of(task_ids: list[str]) -> dict[str, list[Call]]:
    rows = Proposal.objects.filter(task__in=task_ids).order_by("pk")
    calls = defaultdict(list)
    columns = "task_id", "pk", "round__number", "call_id", "tool", "arguments"
    for task_id, pk, number, call_id, tool, arguments in rows.values_list(*columns):
        models_id = call_id and _ADAPTERS_PREFIX.sub("", call_id)
        calls[task_id].append(Call(pk, number, models_id, tool, rounded_text(arguments or "")))
    return calls
