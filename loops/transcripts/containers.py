"""Files that hold many transcripts in one value, and trajectories that hold their sub-agents'."""

import base64
import re
from collections.abc import Iterable, Iterator
from datetime import timedelta
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

from loops.transcripts import inspect_logs
from loops.transcripts.readers import read_entry
from loops.transcripts.readers.facts import moment
from loops.transcripts.readers.parts import decoded, listed, mapping, string
from loops.transcripts.records import Record, unwrap
from loops.transcripts.transcript import Message
from loops.transcripts.unread import may_hold_a_call

_MODEL_IN_ADDRESS = re.compile(r"/models?/([^/?]+?)(?::[a-zA-Z]+|/converse|/invoke)")
_MESSAGE_KEYS = frozenset({"role", "parts", "call_id"})
_PATHS = {"/api/chat": "ollama", "/v1/messages": "anthropic", "/chat/completions": "chat", "/converse": "bedrock"}


def members(value: Any) -> Iterable[Any] | None:
    """What a list, a tau2 file, an Inspect log or a HAR file holds. None for any other value."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    if isinstance(value.get("simulations"), list):
        return _simulations(value)
    if "eval" in value and isinstance(value.get("samples"), list):
        return [inspect_logs.record(mapping(sample), mapping(value["eval"])) for sample in value["samples"]]
    if "log" in value:
        entries = mapping(value["log"]).get("entries")
        if isinstance(entries, list):
            records = [_har_entry(mapping(entry), number) for number, entry in enumerate(entries)]
            return [record for record in records if record]
    return None


def record_of(value: Any) -> Record | None:
    """The one transcript that a value holds: an ATIF trajectory, an Inspect sample, or any wrapper of `records`."""
    if isinstance(value, dict):
        if string(value.get("schema_version")).startswith("ATIF"):
            return _trajectory(value)
        if "epoch" in value and "target" in value and "messages" in value:
            return inspect_logs.record(value, {})
    return unwrap(value)


def exchange(request: Any, response: Any = None, address: str = "") -> Record | None:
    """The record of a request as it went over the wire. Only the bodies are kept: headers and addresses hold keys."""
    record = unwrap({"request": request, "response": response} if response else request)
    if record is None:
        return None
    if found := _MODEL_IN_ADDRESS.search(address):
        record.model = unquote(found[1])
    if record.list_key == "messages":
        path = address.partition("?")[0]
        for ending, format_name in _PATHS.items():
            if path.endswith(ending):
                record.likely_format = format_name
    return record


def _simulations(value: dict[str, Any]) -> list[Any]:
    """A tau2 file's runs, each given its own task and what the file says of them all."""
    shared = {key: item for key, item in value.items() if key not in ("simulations", "tasks")}
    tasks = {str(mapping(task).get("id")): task for task in listed(value.get("tasks"))}
    return [
        {"run": shared, "task": tasks.get(str(run.get("task_id"))), **run} if isinstance(run, dict) else run
        for run in value["simulations"]
    ]


def _har_entry(entry: dict[str, Any], number: int) -> Record | None:
    """The record of one request in a browser's HAR file. None if it has nothing to do with a model."""
    request = mapping(entry.get("request"))
    response = mapping(entry.get("response"))
    content = mapping(response.get("content"))
    body = mapping(decoded(mapping(request.get("postData")).get("text")))
    text = string(content.get("text"))
    if content.get("encoding") == "base64":
        try:
            text = base64.b64decode(text).decode()
        except ValueError:
            text = ""
    record = exchange(body, decoded(text), string(request.get("url")))
    # A browser records every request of a page, and an analytics call can have `events` or `items` too.
    if not record or all(_MESSAGE_KEYS.isdisjoint(mapping(each)) for each in (*record.entries, *record.reply)):
        is_script = "script" in string(content.get("mimeType"))
        if may_hold_a_call(body) or (not is_script and may_hold_a_call(text)):
            return Record([], envelope={"entry": number}, unread=(f"entry {number} of the HAR file",))
        return None
    record.status = response.get("status")
    started = moment(entry.get("startedDateTime"))
    lasted = entry.get("time")

    def add_times(messages: list[Message]) -> list[Message]:
        for message in messages:
            if message.in_reply and started and isinstance(lasted, int | Decimal) and 0 <= lasted < 10**9:
                message.started_at = started
                message.at = started + timedelta(milliseconds=float(lasted))
        return messages

    record.finish = add_times
    return record


def _trajectory(value: dict[str, Any]) -> Record:
    agent = mapping(value.get("agent"))
    body = {"model": agent.get("model_name"), "tools": agent.get("tool_definitions")}
    rest = {key: item for key, item in value.items() if key != "steps"}
    record = Record(listed(value.get("steps")), "atif", body, envelope=rest)

    def add_sub_agents(messages: list[Message]) -> list[Message]:
        return [*messages, *_sub_agents(value, messages[-1].index, "")] if messages else []

    record.finish = add_sub_agents
    return record


def _sub_agents(trajectory: dict[str, Any], index: int, parent: str) -> Iterator[Message]:
    """The messages of a trajectory's sub-agents. They are not entries of its own list, so they share its last index."""
    for number, inner in enumerate(map(mapping, listed(trajectory.get("subagent_trajectories"))), 1):
        thread = f"{parent}.{number}".lstrip(".")
        name = string(mapping(inner.get("agent")).get("name"))
        for step in listed(inner.get("steps")):
            _, first = read_entry(step)
            for message in (first, *first.then):
                message.thread = thread
                message.sub_agent = name
                message.index = index
                message.continues = True
                message.line_id = string(inner.get("trajectory_id") or inner.get("session_id"))
                yield message
        yield from _sub_agents(inner, index, thread)
