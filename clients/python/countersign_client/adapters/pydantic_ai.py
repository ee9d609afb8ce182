"""The adapter for Pydantic AI. A gated call is a deferred one, and the saved run is the message history.

desk = GatedAgent(client, agent, store="tickets")
outcome = await desk.run("ticket-7", "Please refund my order.")
"""

import json
from dataclasses import dataclass
from typing import Any

from pydantic_ai import DeferredToolRequests, DeferredToolResults, ExternalToolset, RunUsage, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessagesTypeAdapter

from countersign_client.adapters.gated_calls import Result, calls_of
from countersign_client.adapters.stored import Saved, Step, StoredAdapter


class GatedAgent(StoredAdapter):
    """The agent keeps its own tools, and gains the gated ones.

    An agent with an output validator must have `DeferredToolRequests` among its output types.
    """

    def _as_message(self, text: str) -> Any:
        return {"kind": "request", "parts": [{"part_kind": "user-prompt", "content": text}]}

    async def _step(self, session: str, saved: Saved, results: list[Result], options: dict[str, Any]) -> Step:
        tools = [
            ToolDefinition(
                name=spec["name"], description=spec["description"], parameters_json_schema=spec["parameters"]
            )
            for spec in await self._gate.specs(saved.calls)
        ]
        told = {call["models_id"]: result for call, result in zip(saved.calls, results, strict=True)}
        options.setdefault("usage", RunUsage())  # The steps share it, so that usage limits still end a loop.
        ours = {
            "message_history": ModelMessagesTypeAdapter.validate_json(json.dumps(saved.history)),
            "deferred_tool_results": DeferredToolResults(calls=told) if told else None,
            "toolsets": [*options.get("toolsets", ()), ExternalToolset(tools)],
            "capabilities": [*options.get("capabilities", ()), _FurtherMessages(saved.unread[1:])],
            "output_type": _with_deferred_calls(options.get("output_type"), self._agent.output_type),
        }
        prompt = saved.unread[0] if saved.unread else None
        run = await self._agent.run(prompt, **{"conversation_id": session, **options, **ours})
        history = json.loads(run.all_messages_json())
        if not isinstance(run.output, DeferredToolRequests):
            return Step(history, [], answer=run.output)
        proposed = [*run.output.approvals, *run.output.calls]
        if own := {call.tool_name for call in proposed} - {tool.name for tool in tools}:
            raise ValueError(f"{min(own)} needs an answer that the adapter cannot give. Declare it in Countersign.")
        calls = calls_of(history, [(call.tool_name, call.args or {}, call.tool_call_id) for call in proposed])
        return Step(history, calls)


@dataclass
class _FurtherMessages(AbstractCapability):
    """A run takes one prompt. Joined to it, the customer's other messages would look like a new one to the gate."""

    texts: list[str]

    async def before_run(self, ctx: Any) -> None:
        for text in self.texts:
            ctx.enqueue(text)


def _with_deferred_calls(asked_for: Any, agents_own: Any) -> Any:
    """Give the run's output type, or None if the agent's own will do. An agent with a validator allows no other."""
    if asked_for is None and isinstance(agents_own, list | tuple) and DeferredToolRequests in agents_own:
        return None
    return [asked_for or agents_own, DeferredToolRequests]
