"""Write a task as a pytest file that uses `loops.testing`.

Whatever came from the task enters the source only through `repr`, so it can never run as code.
"""

import ast
import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from loops.core.completion import ProposedCall
from loops.core.masking import HIDDEN, Mask
from loops.core.vocabulary import Code, Outcome, StopReason
from loops.models import Message, Source, Task
from loops.models.transcript import Entry, result_of, rounds_of
from loops.providers import scripted
from loops.providers.shapes import as_dict
from loops.replay.made_up import calls_to, disguise
from loops.replay.rejudge import ReplayedCall, ReplayedRound, Ruling, replay
from loops.replay.sendable import has_media, spoken
from loops.runner.loop.copies import NO_RESULT
from loops.tools.agent import Agent

_HEAD = '''"""A regression test made from the task {task}.

It checks that {agent} still accepts and refuses the same calls, and asks a person before the same writes.
With live=False no tool or hook runs, and each call gets its recorded result. To try a real tool, take out that
call's result and pass live=True.{masked}{media}
"""

{imports}
from loops.testing import {helpers}
from {module} import {variable} as agent


def test_{task}():
'''
_MASKED = f"\n\nSensitive values stand as {HIDDEN}, or as made-up ones where a tool checks their form."
_WITHOUT_MEDIA = "\n\nThe task's pictures and files are left out, since they cannot be masked."
_CLOSING = "The recording ends here."
# These turn on usage and sizes, which a script does not bring back.
_UNREPEATABLE = (StopReason.TOKEN_BUDGET, StopReason.COST_BUDGET, StopReason.HISTORY_LIMIT)
_NOT_ENTERED = (Code.UNKNOWN_TOOL, Code.INVALID_ARGUMENTS)


@dataclass
class _Turn:
    prompt: str
    rounds: list[ReplayedRound] = field(default_factory=list)


def as_test(task: Task, entries: list[Entry], mask: Mask, agent: Agent, declared: tuple[str, str]) -> str:
    """Return the test's source. `declared` is the module and the variable in which the agent is declared.

    The test expects what was decided at the time. For a task that ran elsewhere, it expects what would be decided
    today.
    """
    calls = [call for round_ in rounds_of(entries) for call in round_.proposed]
    mask = disguise(mask, calls_to(agent.tools, calls))
    writer = _Writer(mask, agent, task.ran_elsewhere)
    turns = _turns(spoken(entries), {each.round.number: each for each in replay(task, entries, agent)})
    steps = [line for number, turn in enumerate(turns) for line in writer.play(turn, is_first=number == 0)]
    arguments = ["agent", repr(mask.text(turns[0].prompt)), *writer.replies, "live=False"]
    lines = ["task = run(", *(f"    {argument}," for argument in arguments), ")", *steps]
    lines += [
        "assert [(each.tool, each.code) for each in task.calls] == [",
        *(f"    {c!r}," for c in writer.calls),
        "]",
    ]
    body = "".join(f"    {line}\n" for line in lines)
    head = _HEAD.format(
        task=task.pk,
        agent=agent.name,
        masked=_MASKED if HIDDEN in body or mask.made_up else "",
        media=_WITHOUT_MEDIA if any(map(has_media, entries)) else "",
        imports="from loops import ToolError" if "=ToolError(" in body else "",
        helpers="call, run" if "call(" in body else "run",
        module=declared[0],
        variable=declared[1],
    )
    return head.replace("\n\n\nfrom", "\n\nfrom") + body


def _turns(entries: list[Entry], replayed: dict[int, ReplayedRound]) -> list[_Turn]:
    turns: list[_Turn] = []
    for entry in entries:
        if isinstance(entry, Message) and entry.role != "user":
            continue  # A scripted model reads none of it.
        if isinstance(entry, Message) and turns and not turns[-1].rounds:
            turns[-1].prompt += f"\n\n{entry.text}"
        elif isinstance(entry, Message):
            turns.append(_Turn(entry.text if entry.text.strip() else "(A picture.)"))
        else:
            if not turns:
                turns.append(_Turn("Begin."))
            turns[-1].rounds.append(replayed[entry.number])
    return turns or [_Turn("Begin.")]


class _Writer:
    """Gathers the model's scripted replies and the expected calls, while it writes the test's steps."""

    def __init__(self, mask: Mask, agent: Agent, imported: bool) -> None:
        self.mask = mask
        self.agent = agent
        self.imported = imported
        self.replies: list[str] = []
        self.calls: list[tuple[str, str | None]] = []  # Each call's tool, and the code that is expected of it.
        # The code for each call id so far. The engine answers a repeated id from memory.
        self.answered: dict[str | None, str | None] = {}

    def play(self, turn: _Turn, is_first: bool) -> Iterator[str]:
        """Gather the turn's replies and calls, and yield what its people do."""
        if not is_first:
            yield f"task.say({self.mask.text(turn.prompt)!r})"
        for each in turn.rounds:
            ruling = each.now if self.imported else each.then
            if ruling is None or ruling.word in _UNREPEATABLE:
                break
            if ruling.word == StopReason.FINAL_ANSWER and each is not turn.rounds[-1]:
                continue  # Another program may let its model speak twice in a row.
            yield from self._round(each, ruling)
            if ruling.word:
                yield f"assert task.stop_reason == {str(ruling.word)!r}"
                return
        self.replies.append(repr(_CLOSING))

    def _round(self, each: ReplayedRound, ruling: Ruling) -> Iterator[str]:
        completion = each.completion
        mask = self.mask
        wire = [_on_the_wire(call, mask) for call in completion.calls]
        text = mask.text(completion.text) if completion.text else completion.text
        if not ruling.word:
            scripted_calls: list[str] = []
            for call, sent in zip(each.calls, wire, strict=True):
                yield from self._call(call, sent, scripted_calls)
            self.replies.append(scripted_calls[0] if len(wire) == 1 else _listed(scripted_calls))
        elif text and not wire and completion.finish_reason == "stop":
            self.replies.append(repr(text))
        else:
            self.replies.append(repr(scripted.completion(completion.finish_reason, text, wire)))
            self.calls += [(mask.text(call.name or ""), Code.NOT_RUN.value) for call in completion.calls]

    def _call(self, call: ReplayedCall, sent: dict[str, Any], scripted_calls: list[str]) -> Iterator[str]:
        ruling = call.now if self.imported else call.then
        tool = sent["function"]["name"]
        parts = [repr(tool), repr(sent["function"]["arguments"] or ""), f"call_id={sent['id'] or ''!r}"]
        code, result, rejection = self._recorded(call)
        if sent["id"] in self.answered:
            code = self.answered[sent["id"]]
        elif ruling.word in _NOT_ENTERED:
            code = str(ruling.word)
        else:
            code = str(ruling.word) or code
            if not rejection:
                parts.append(f"result={result}")
            if ruling.kind == "write":
                yield f"assert task.pending.tool == {tool!r}"
                yield f"task.reject({rejection!r})" if rejection else "task.approve()"
        if not self.agent.model.rules.lenient:
            self.answered[sent["id"]] = code
        scripted_calls.append(f"call({', '.join(parts)})")
        self.calls.append((tool, code))

    def _recorded(self, call: ReplayedCall) -> tuple[str | None, str, str]:
        """The call's code, the source of its result, and the reason if a person rejected it."""
        result = result_of(call.proposal)
        if result is None:
            return Code.NOT_RUN.value, f"ToolError({Code.NOT_RUN.value!r}, {_error_in(NO_RESULT.text)!r})", ""
        text = self.mask.json(result.text)
        if result.outcome != Outcome.SUCCEEDED:
            code = self.mask.text(result.code) or Code.TOOL_ERROR.value
            rejected = code == Code.REJECTED and result.source == Source.OWN and hasattr(call.proposal, "operation")
            reason = self.mask.text(call.proposal.operation.reason or "Rejected.") if rejected else ""
            return code, f"ToolError({code!r}, {_error_in(text)!r})", reason
        value = _literal(text)
        if as_dict(value).keys() >= {"ok", "data"}:
            value = value["data"]
        return None, repr(value), ""


def _on_the_wire(call: ProposedCall, mask: Mask) -> dict[str, Any]:
    function = {"name": mask.text(call.name or ""), "arguments": call.arguments and mask.json(call.arguments)}
    return {"id": call.call_id and mask.text(call.call_id), "type": call.kind, "function": function}


def _listed(items: list[str]) -> str:
    return "[\n" + "".join(f"            {item},\n" for item in items) + "        ]"


def _error_in(text: str) -> str:
    return str(as_dict(as_dict(_literal(text)).get("error")).get("message", text))


def _literal(text: str) -> Any:
    """Decode JSON text if its value can be written as a Python literal, or else return the text.

    A NaN cannot, nor can a value that nests too deeply for Python's parser.
    """
    try:
        value = json.loads(text)
        ast.literal_eval("[[[" + repr(value) + "]]]")
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return text
    return value
