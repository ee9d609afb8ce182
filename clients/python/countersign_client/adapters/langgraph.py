"""The adapter for LangGraph. A gated call is an `interrupt`, and the graph's checkpointer saves the run.

tools = GatedTools(client)  # Use `tools.node` in place of ToolNode, and `tools.bind(model)` as the model.
desk = GatedGraph(tools, graph)
outcome = await desk.run("ticket-7", "Please refund my order.")
"""

import asyncio
import copy
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.constants import END
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, interrupt

from countersign_client.adapters.adapter import Adapter, Lock, Outcome
from countersign_client.adapters.gated_calls import Gate, Unavailable, calls_of, refuse_doubles
from countersign_client.clients import AsyncClient

_OURS = "countersign"  # The key that marks our interrupts and their resume values. It holds the calls.
# A run's metadata is saved with each of its checkpoints. So these two keys say which answers have yet to be delivered,
# in the same write as the answer itself, and the graph's state needs no field for them.
_EARLIER_UNSENT = "countersign_earlier_unsent"  # A JSON list of the answers that earlier runs have left.
_KEEPS_ANSWER = "countersign_keeps_answer"  # Whether the answer with which this run ends is unsent too.


class GatedTools:
    """The gated tools of a graph whose state has `messages`. The session is the graph's `thread_id`.

    `own_tools` are the graph's other tools, which run once the gated calls of their reply have results. The other
    keywords are those of `Gate`.
    """

    def __init__(self, client: AsyncClient, own_tools: Sequence[Any] = (), **gate_options: Any) -> None:
        self.gate = Gate(client, **gate_options)
        self.node = RunnableLambda(self._answer_blocking, self._answer, name="tools")
        self._own = ToolNode(own_tools)

    def bind(self, model: Any, **options: Any) -> Any:
        """Do as `model.bind_tools`, but fetch the tools when the model is called, so that starting needs no server."""

        async def with_tools(_: Any) -> Any:
            specs = await self.gate.specs()
            refuse_doubles(specs, self._own.tools_by_name)
            gated = [{"type": "function", "function": spec} for spec in specs]
            tools = [*self._own.tools_by_name.values(), *gated]
            return model.bind_tools(tools, **options) if tools else model

        return RunnableLambda(lambda given: asyncio.run(with_tools(given)), with_tools)

    def _answer_blocking(self, state: Any, config: RunnableConfig) -> dict[str, Any]:
        answered = asyncio.run(self._answer_gated(state, config))
        own = self._own.invoke(answered.state_for_own_tools, config) if answered.state_for_own_tools else None
        return answered.update(own)

    async def _answer(self, state: Any, config: RunnableConfig) -> dict[str, Any]:
        answered = await self._answer_gated(state, config)
        own = await self._own.ainvoke(answered.state_for_own_tools, config) if answered.state_for_own_tools else None
        return answered.update(own)

    async def _answer_gated(self, state: Any, config: RunnableConfig) -> "_Answered":
        """Answer the last reply's gated calls, or interrupt. LangGraph runs this from its start at each resume."""
        session = config.get("configurable", {}).get("thread_id")
        if session is None:
            raise ValueError("A graph with gated tools needs a checkpointer and a thread_id, so that it can pause.")
        fields = dict(state) if isinstance(state, dict) else vars(state)
        messages = fields["messages"]
        reply = messages[-1]
        own = [call for call in reply.tool_calls if call["name"] in self._own.tools_by_name]
        gated = [call for call in [*reply.tool_calls, *reply.invalid_tool_calls] if call not in own]
        calls = calls_of(messages, [(call["name"] or "", call["args"] or {}, call["id"]) for call in gated])

        unread = {}
        for value in _resume_values():
            calls = copy.deepcopy(value[_OURS]) or calls
            unread.update({said["id"]: HumanMessage(**said) for said in value["unread"]})
        try:
            results = await self.gate.results(str(session), calls, messages, list(unread.values()))
            outage = None
        except Unavailable as error:
            results, outage = None, str(error)
        if results is None:
            kept = [{"id": said.id, "content": said.content} for said in unread.values()]
            interrupt({_OURS: calls, "unread": kept, "unavailable": outage})
            raise AssertionError("Every resume value has been read, so `interrupt` does not return.")

        told = [
            ToolMessage(json.dumps(result, ensure_ascii=False), tool_call_id=call["models_id"], name=call["tool"])
            for call, result in zip(calls, results, strict=True)
        ]
        only_own = reply.model_copy(update={"tool_calls": own})
        return _Answered(
            told, list(unread.values()), {**fields, "messages": [*messages[:-1], only_own]} if own else None
        )


class _Answered(NamedTuple):
    told: list[ToolMessage]
    unread: list[HumanMessage]
    state_for_own_tools: dict[str, Any] | None

    def update(self, own: Any) -> dict[str, Any]:
        """Providers want every result straight after its call, so the customer's new messages come last."""
        if not isinstance(own, dict | None):
            raise TypeError("One of own_tools returned a Command. Give such a tool a node of its own.")
        return {"messages": [*self.told, *(own["messages"] if own else ()), *self.unread]}


def _resume_values() -> list[dict[str, Any]]:
    """Read all that `next_input` has resumed this node with. No value can approve anything: only the gate does."""
    values = []
    while True:
        try:
            values.append(interrupt(None))
        except GraphInterrupt:
            return [value for value in values if _is_ours(value)]


def _is_ours(value: Any) -> bool:
    return isinstance(value, dict) and _OURS in value


def _pauses(state: Any) -> list[Any]:
    return [each for each in state.interrupts if _is_ours(each.value)]


def _unread(state: Any) -> list[HumanMessage]:
    return [HumanMessage(**said) for pause in _pauses(state)[:1] for said in pause.value["unread"]]


def _is_known(state: Any, message_id: str | None) -> bool:
    known = [*state.values.get("messages", ()), *_unread(state)]
    return message_id is not None and any(message.id == message_id for message in known)


def _answer_in(state: Any) -> str:
    return str(state.values["messages"][-1].text)


def _unsent_in(state: Any) -> list[str]:
    metadata = state.metadata or {}
    answers = json.loads(metadata.get(_EARLIER_UNSENT, "[]"))
    if metadata.get(_KEEPS_ANSWER) and not state.tasks:
        answers.append(_answer_in(state))
    return answers


def next_input(state: Any, message: str | None = None, message_id: str | None = None) -> Any:
    """Give the input for `invoke` or `stream` that adds a customer's message, or with none resumes the graph.

    `state` is what `get_state` gave. A message given as plain input would abandon the calls that wait.
    """
    is_new = message is not None and not _is_known(state, message_id)
    said = [{"id": message_id or str(uuid4()), "content": message}] if is_new else []
    if values := {each.id: {_OURS: each.value[_OURS], "unread": said} for each in _pauses(state)}:
        # Naming our interrupts leaves the graph's others unanswered. But a node that raised on its last resume has used
        # up the id that the state still shows, and a value for that id would be dropped.
        has_raised = any(task.error for task in state.tasks)
        return Command(resume=next(iter(values.values())) if has_raised else values)
    if not said:
        return None
    if state.interrupts:
        raise ValueError("The graph waits at an interrupt of its own. Resume that before adding a message.")
    last = state.values.get("messages", [])[-1:]
    if state.tasks and last and isinstance(last[0], AIMessage) and last[0].tool_calls:  # It crashed among its calls.
        return Command(resume={_OURS: [], "unread": said})
    return {"messages": [HumanMessage(**each) for each in said]}


class GatedGraph(Adapter):
    """Runs a compiled graph that has `tools.node` and an async checkpointer. `options` are keywords of `ainvoke`."""

    def __init__(
        self, tools: GatedTools, graph: Any, *, options: Callable[[str], Any] | None = None, lock: Lock | None = None
    ) -> None:
        if graph.interrupt_before_nodes or graph.interrupt_after_nodes:
            raise ValueError("A resume would pass the graph's breakpoints. Use `interrupt` in a node instead.")
        super().__init__(tools.gate, options, lock)
        self._graph = graph

    async def _run(
        self, session: str, message: str | None, message_id: str | None, options: dict[str, Any], keeps_answer: bool
    ) -> Outcome:
        config = dict(options.pop("config", {}))
        config["configurable"] = {**config.get("configurable", {}), "thread_id": session}
        state = await self._graph.aget_state(config)
        given = next_input(state, message, message_id)
        if given is None and (state.interrupts or not state.tasks):
            return Outcome()
        delivery = {_EARLIER_UNSENT: json.dumps(_unsent_in(state)), _KEEPS_ANSWER: keeps_answer}
        config["metadata"] = {**config.get("metadata", {}), **delivery}
        # With "sync", the model's reply is saved before its calls are made.
        await self._graph.ainvoke(given, config, **{**options, "durability": "sync"})
        state = await self._graph.aget_state(config)
        pauses = [each.value for each in _pauses(state)]
        if outages := [pause["unavailable"] for pause in pauses if pause["unavailable"]]:
            raise Unavailable(outages[0])
        if state.interrupts:
            return Outcome(waiting=[call for pause in pauses for call in pause[_OURS]])
        await self._try_to_report(session, state.values["messages"])
        return Outcome(_answer_in(state))

    async def _unsent(self, session: str) -> list[Any]:
        """While the graph is paused they must wait, because `_keep_unsent` would end the pause."""
        state = await self._graph.aget_state({"configurable": {"thread_id": session}})
        return [] if state.tasks else _unsent_in(state)

    async def _keep_unsent(self, session: str, answers: list[Any]) -> None:
        """Add a checkpoint that changes nothing but the metadata."""
        config = {"configurable": {"thread_id": session}, "metadata": {_EARLIER_UNSENT: json.dumps(answers)}}
        await self._graph.aupdate_state(config, None, as_node=END)

    async def _conversation_with(self, session: str, message: str, message_id: str | None) -> list[Any] | None:
        state = await self._graph.aget_state({"configurable": {"thread_id": session}})
        if not state.values.get("messages") or _is_known(state, message_id):
            return None
        return [*state.values["messages"], *_unread(state), HumanMessage(message, id=message_id)]
