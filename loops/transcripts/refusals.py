"""The rules about shapes that a provider refuses. docs/lint.md gives the ground for each."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from loops.transcripts.findings import Finding, describe, finding, shorten
from loops.transcripts.readers.parts import mapping, string
from loops.transcripts.request import bare_name, provider_of
from loops.transcripts.transcript import Call, Message, Request, Transcript

_WIRE_FORMATS = ("chat", "ollama", "responses", "anthropic", "bedrock", "gemini", "interactions")
_FOUR_ROLES = ("system", "user", "assistant", "tool")
# These tables are by API, or for Chat Completions by provider first: a server that we cannot name may take anything.
_ROLES = {
    "deepseek": (*_FOUR_ROLES, "latest_reminder"),
    "mistral": _FOUR_ROLES,
    "openai": (*_FOUR_ROLES, "developer", "function"),
    "chat": (*_FOUR_ROLES, "developer", "function", "ipython"),
    "responses": ("system", "developer", "user", "assistant"),
    "anthropic": ("user", "assistant", "system"),
    "bedrock": ("user", "assistant", "system"),
    "gemini": ("user", "model", "function", "tool"),
}
_LONGEST_ID = {"openai": 40, "mistral": 9, "responses": 64, "bedrock": 64}
_IDS = {"mistral": "[a-zA-Z0-9]{9}", "anthropic": "[a-zA-Z0-9_-]+", "bedrock": "[a-zA-Z0-9_.:-]+"}
_NAMES = {
    **dict.fromkeys(("openai", "deepseek", "bedrock"), "[a-zA-Z0-9_-]{1,64}"),
    **dict.fromkeys(("responses", "anthropic"), "[a-zA-Z0-9_-]{1,128}"),
    "gemini": "[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}",
}
_NEED_TYPES = ("openai", "deepseek", "responses")
_SIGNING_MODEL = re.compile(r"gemini-([3-9]|[1-9]\d)\b")


def refusals(transcript: Transcript) -> Iterator[Finding]:
    if transcript.format not in _WIRE_FORMATS:
        return
    request = transcript.request
    sent = [message for message in transcript.messages if not message.in_reply]
    thinks = _is_thinking_deepseek(request) and transcript.format != "ollama"
    if thinks and request.forces_call:
        yield finding("forced_choice_with_thinking", None)
    for message in sent:
        for rule in message.wire_faults if transcript.format == "chat" else ():
            if rule != "missing_reasoning" or (thinks and request.tools is not None):
                yield finding(rule, message.index, message.results[0].call if message.results else None)
        for call in message.calls:
            if not call.tool:
                yield finding("missing_tool_name", message.index, call)
    if transcript.format == "responses":
        yield from _lone_reasoning(sent, bool(request.api))
    if request.api:
        yield from _against_the_api(request, sent, transcript.format)


def _is_thinking_deepseek(request: Request) -> bool:
    model = bare_name(request.model)
    if not model.startswith("deepseek-"):
        return False
    return model != "deepseek-chat" if request.thinking is None else request.thinking


def _against_the_api(request: Request, sent: list[Message], format_name: str) -> Iterator[Finding]:
    server = provider_of(request.model) or "chat" if request.api == "chat" else request.api
    if request.api == "chat" and server in ("anthropic", "google"):  # Behind a gateway, which mends what it can.
        server = "chat"
    for problem in _tool_problems(request, server):
        yield finding("malformed_request", None, detail=problem)
    roles = _ROLES.get(server)
    for message in sent:
        if roles and message.named_role and message.named_role not in roles:
            detail = f"it takes {', '.join(roles)}, and not {shorten(message.named_role, 40)}"
            yield finding("unknown_role", message.index, detail=detail)
        for call in message.calls:
            yield from _call_faults(call, message, server, format_name)
        if message.results:
            yield from _result_faults(message, server)
    if server == "anthropic" and sent and sent[0].named_role == "system":
        yield finding("unknown_role", 0, detail="the first instructions go in the request's own system field")
    if request.api in ("gemini", "chat") and _SIGNING_MODEL.match(bare_name(request.model)):
        yield from _unsigned(sent)


def _call_faults(call: Call, message: Message, server: str, format_name: str) -> Iterator[Finding]:
    call_id, longest = call.call_id or "", _LONGEST_ID.get(server)
    if longest and len(call_id) > longest:
        yield finding(
            "call_id_too_long", message.index, call, f"it has {len(call_id)} characters, and the limit is {longest}"
        )
    elif call_id and server in _IDS and not re.fullmatch(_IDS[server], call_id):
        yield finding("malformed_request", message.index, call, f"the id of {describe(call)} must match {_IDS[server]}")
    if "object_arguments" in call.quirks and server not in ("ollama", "mistral"):
        yield finding(
            "invalid_arguments", message.index, call, "they are an object, where the provider wants JSON text"
        )
    problem = ""
    if server in _NEED_TYPES and ("no_type" in call.quirks or "no_type" in message.quirks):
        problem = "has no type"
    elif server in _NEED_TYPES and server != "responses" and "flat" in call.quirks:
        problem = "must have its name and arguments under `function`"
    elif server == "openai" and format_name != "chat":
        problem = f"is in the {format_name} format, and Chat Completions wants it under tool_calls"
    elif server in ("anthropic", "bedrock") and message.named_role == "user":
        problem = "must be in an assistant message"
    elif server == "responses" and message.named_role:
        problem = "must be an item of its own, and not part of a message"
    elif call.tool and server in _NAMES and server != "gemini" and not re.fullmatch(_NAMES[server], call.tool):
        problem = f"has a name that does not match {_NAMES[server]}"
    if problem:
        yield finding("malformed_request", message.index, call, f"{describe(call)} {problem}")


def _result_faults(message: Message, server: str) -> Iterator[Finding]:
    problem = ""
    if server in ("anthropic", "bedrock") and message.named_role == "assistant":
        problem = "a result must be in a user message"
    elif server in ("anthropic", "responses") and "object_result" in message.quirks:
        problem = "a result must be text or a list of parts"
    elif server == "gemini" and "object_wanted" in message.quirks:
        problem = "a result's response must be an object"
    if problem:
        yield finding("malformed_request", message.index, detail=problem)
    needs_name = server == "gemini" or (server == "openai" and message.named_role == "function")
    if needs_name and not all(result.tool for result in message.results):
        found = finding("missing_tool_name", message.index)
        yield replace(found, cause="There is no tool's name on this result.", mend="Give it the name of its call.")


def _tool_problems(request: Request, server: str) -> Iterator[str]:
    chosen = request.forced_tool
    if chosen and request.tools and chosen not in request.tools and not request.has_more_tools:
        yield f"tool_choice names {shorten(chosen)}, which is not among the tools"
    if server in _NAMES:
        for name in request.tools or ():
            if not re.fullmatch(_NAMES[server], name):
                yield f"the tool name {shorten(name)} does not match {_NAMES[server]}"
    for number, tool in enumerate(request.declarations):
        if problem := _declaration_problem(tool, server):
            yield f"tool {number} {problem}"
    if server in ("deepseek", "anthropic"):
        names = Counter(string((mapping(tool.get("function")) or tool).get("name")) for tool in request.declarations)
        yield from (f"{count} tools are named {shorten(name)}" for name, count in names.items() if name and count > 1)


def _declaration_problem(tool: dict[str, Any], server: str) -> str:
    kind = tool.get("type")
    if server in _NEED_TYPES and not kind:
        return "has no type"
    if server == "responses":
        return "must have its name beside its type" if kind == "function" and not tool.get("name") else ""
    if server in _NEED_TYPES and kind == "function" and not mapping(tool.get("function")).get("name"):
        return "must have its name under `function`"
    if server == "anthropic" and kind in (None, "custom", "function") and "input_schema" not in tool:
        return "has no input_schema"
    return ""


def _unsigned(sent: list[Message]) -> Iterator[Finding]:
    """The present turn starts at the last message that a person wrote. Of parallel calls, only the first is signed."""
    start = max((at for at, message in enumerate(sent) if message.role == "user" and not message.results), default=0)
    firsts: dict[int | None, Call] = {}
    for message in sent[start:]:
        if message.calls:
            firsts.setdefault(message.round, message.calls[0])
    for call in firsts.values():
        if not call.signed and "__thought__" not in (call.call_id or ""):  # LiteLLM packs the signature into the id.
            yield finding("missing_signature", call.message_index, call)


def _lone_reasoning(sent: list[Message], is_request: bool) -> Iterator[Finding]:
    """In a bare list, only an item with an id is sure to have come from the API that keeps such items paired."""
    lone: list[Message] = []
    awaited = -1
    for message in sent:
        if "stored_reasoning" in message.quirks or "reasoning" in message.quirks:
            if message.index > awaited and (is_request or "stored_reasoning" in message.quirks):
                lone.append(message)
        else:
            if message.role not in ("assistant", "other"):  # An `item_reference` may stand for the item that followed.
                yield from (finding("lone_reasoning", each.index) for each in lone)
            lone = []
        awaited = max([awaited, *(call.result.message_index for call in message.calls if call.result)])
    yield from (finding("lone_reasoning", each.index) for each in lone)
