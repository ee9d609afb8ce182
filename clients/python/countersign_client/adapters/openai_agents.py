"""The adapter for the OpenAI Agents SDK. A gated call is an interruption, and the saved run is a `RunState`.

desk = GatedAgent(client, agent, store="tickets")
outcome = await desk.run("ticket-7", "Please refund my order.")
"""

import json
from typing import Any

from agents import Agent, FunctionTool, Runner, RunState

from countersign_client.adapters.gated_calls import Result, calls_of, refuse_doubles
from countersign_client.adapters.stored import Saved, Step, StoredAdapter

_OTHER_HISTORIES = {"session", "conversation_id", "previous_response_id", "auto_previous_response_id"}


class GatedAgent(StoredAdapter):
    """The agent keeps its own tools, and gains the gated ones.

    Where agents hand over to each other, give a function that takes the gated tools and builds the first agent.
    """

    def _as_message(self, text: str) -> Any:
        return {"role": "user", "content": text}

    async def _step(self, session: str, saved: Saved, results: list[Result], options: dict[str, Any]) -> Step:
        if clashing := sorted(_OTHER_HISTORIES & options.keys()):
            raise ValueError(f"The adapter keeps the history in its store, so leave out the option {clashing[0]}.")
        told = {call["models_id"]: result for call, result in zip(saved.calls, results, strict=True)}
        specs = await self._gate.specs(saved.calls)
        tools = [_gated_tool(spec, told) for spec in specs]
        if isinstance(self._agent, Agent):
            refuse_doubles(specs, [tool.name for tool in self._agent.tools])
            agent = self._agent.clone(tools=[*self._agent.tools, *tools])
        else:
            agent = self._agent(tools)
        unread = [self._as_message(text) for text in saved.unread]
        if saved.calls:
            given = await RunState.from_json(agent, saved.paused_run, context_override=options.get("context"))
            for interruption in given.get_interruptions():
                given.approve(interruption)  # This only lets the tool hand over what the gate has answered.
            if unread:
                given.add_input(unread)
        else:
            given = [*saved.history, *unread]

        run = await Runner.run(agent, given, **options)
        history = run.to_input_list()
        if not run.interruptions:
            return Step(history, [], answer=run.final_output)
        if own := {each.name for each in run.interruptions} - {tool.name for tool in tools}:
            raise ValueError(f"{min(own)} needs an approval that the adapter cannot give. Declare it in Countersign.")
        proposed = [each.raw_item for each in run.interruptions]
        calls = calls_of([*history, *proposed], [(call.name, call.arguments, call.call_id) for call in proposed])
        # `options` gives the context again at each run, so an object that JSON cannot hold need not be saved.
        return Step(history, calls, run.to_state().to_json(context_serializer=lambda context: {}))


def _gated_tool(spec: dict[str, Any], told: dict[str, Result]) -> FunctionTool:
    async def hand_over(context: Any, arguments: str) -> str:
        return json.dumps(told[context.tool_call_id], ensure_ascii=False)

    return FunctionTool(
        spec["name"], spec["description"], spec["parameters"], hand_over, strict_json_schema=False, needs_approval=True
    )
