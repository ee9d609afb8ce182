"""The model's replies in a test, and the results that stand in for tools."""

import copy
import threading
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from loops.providers import ScriptedModel, scripted
from loops.tools.agent import Agent
from loops.tools.contract import Context
from loops.tools.screening import screen
from loops.tools.signature import Arguments
from loops.tools.tool import Tool, WriteTool

_RUN_THE_TOOL: Any = object()


@dataclass(frozen=True)
class ScriptedCall:
    wire: dict[str, Any]
    result: Any


Reply = str | ScriptedCall | list[ScriptedCall] | dict[str, Any]


def call(
    tool: str, arguments: dict[str, Any] | str = "{}", *, result: Any = _RUN_THE_TOOL, call_id: str | None = None
) -> ScriptedCall:
    """A call for the model to make. Text arguments are sent as they are.

    With a `result`, the tool is not entered: it returns that value instead, or raises it if it is an exception.
    """
    return ScriptedCall(scripted.call(tool, arguments, call_id=call_id), result)


class Script:
    """Plays the model's part in a test. `agent` is a copy of the user's, with this script for its model."""

    def __init__(self, agent: Agent, replies: Iterable[Reply], live: bool) -> None:
        self.replies = deque(map(_checked, replies))
        self.live = live
        self.requests: list[dict[str, Any]] = []
        self.fault = ""  # The engine would take an exception for a provider's or a tool's, so it is raised later.
        self.round: dict[int, ScriptedCall] = {}  # The last reply's calls that have yet to run, by position.
        self._matching = threading.Lock()
        self.agent = copy.copy(agent)
        model = agent.model
        self.agent.model = ScriptedModel(
            self._reply,
            model.name,
            profile=model.profile,
            tool_choice=model.tool_choice,
            prices=model.prices,
            strict=model.strict,
            vision=model.vision,
        )
        self.agent.tools = {name: self._watched(tool) for name, tool in agent.tools.items()}
        if not live:
            self.agent.context = None

    def _reply(self, request: dict[str, Any]) -> dict[str, Any]:
        self.requests.append(request)
        if not self.replies:
            last = request["messages"][-1]
            self.fault = f"The script has no reply for request {len(self.requests)}, which ends with {last}."
            return scripted.answer("")
        reply = self.replies.popleft()
        self.round = dict(enumerate(reply)) if isinstance(reply, list) else {}
        if isinstance(reply, list):
            return scripted.propose(*(each.wire for each in reply))
        return scripted.answer(reply) if isinstance(reply, str) else reply

    def _watched(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        """Copy a tool, so that entering it first looks for a scripted result."""
        watched: Any = copy.copy(tool)
        watched.enter = partial(self._enter, tool)
        if isinstance(tool, WriteTool) and not self.live:
            watched.hooks = {}
        return watched

    def _enter(self, tool: Tool[..., Any], context: Context, keywords: dict[str, Any]) -> Any:
        write_id = context.operation_id
        made = self._call_of_write(write_id) if write_id else self._call_of_read(tool, keywords)
        if made and made.result is not _RUN_THE_TOOL:
            if isinstance(made.result, BaseException):
                raise made.result
            return made.result
        if self.live:
            return tool.enter(context, keywords)
        self.fault = f"{tool.name} would run, but live=False and its call has no result."
        raise AssertionError(self.fault)

    def _call_of_write(self, operation_id: str) -> ScriptedCall | None:
        from loops.models import Operation

        return self.round.get(Operation.objects.get(pk=operation_id).proposal.position)

    def _call_of_read(self, tool: Tool[..., Any], keywords: dict[str, Any]) -> ScriptedCall | None:
        """Find the scripted call that a read serves, by its arguments, since a read is not told which it is.

        Of several equal calls, each result is used once, and the last is kept for any further reads.
        """
        with self._matching:
            alike = [at for at, made in self.round.items() if self._keywords(made, tool) == keywords]
            if not alike:
                return None
            return self.round.pop(alike[0]) if len(alike) > 1 else self.round[alike[0]]

    def _keywords(self, made: ScriptedCall, tool: Tool[..., Any]) -> dict[str, Any] | None:
        function = made.wire["function"]
        screened = screen(self.agent, tool.name, function["arguments"]) if function["name"] == tool.name else None
        return screened.keywords if isinstance(screened, Arguments) else None


def _checked(reply: Reply) -> str | list[ScriptedCall] | dict[str, Any]:
    if isinstance(reply, ScriptedCall):
        return [reply]
    if isinstance(reply, str) or (isinstance(reply, dict) and "choices" in reply):
        return reply
    if isinstance(reply, list) and reply and all(isinstance(each, ScriptedCall) for each in reply):
        return reply
    raise TypeError(f"A reply is text, a call(), a list of calls or a dict with 'choices', not {reply!r}.")
