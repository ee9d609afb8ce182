"""What a request says beside its messages, in any provider's spelling."""

import re
from collections.abc import Iterator
from typing import Any

from loops.transcripts.readers.parts import decoded, first, listed, mapping, string
from loops.transcripts.transcript import Request

_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_STORED_HISTORY = ("previous_response_id", "conversation", "cachedContent", "cached_content", "previous_interaction_id")
_SCHEMAS = ("input_schema", "parametersJsonSchema", "parameters_json_schema", "parameters", "inputSchema")
_GROUPS = ("functionDeclarations", "function_declarations", "tools")
_PROVIDERS = {
    "openai": re.compile(r"(ft:)?(gpt-\d|chatgpt-|codex-|o\d)"),
    "deepseek": re.compile(r"deepseek-"),
    "anthropic": re.compile(r"claude-"),
    "google": re.compile(r"gemini-"),
    "mistral": re.compile(r"(open-)?[a-z]+[sx]tral-[\w-]*(latest|\d{4})$"),
}


def provider_of(model: str) -> str:
    """The provider whose own API serves a model of this name. Empty if any server might."""
    name = bare_name(model)
    if ":" in name and not name.startswith("ft:"):  # Ollama's `name:tag`.
        return ""
    return next((provider for provider, pattern in _PROVIDERS.items() if pattern.match(name)), "")


def bare_name(model: str) -> str:
    """A model's name without a router's prefix, such as `openai/`."""
    return model.rpartition("/")[2]


def read_request(body: dict[str, Any], entries: list[Any]) -> Request:
    if "config" in body or "extra_body" in body:  # The keyword arguments of an SDK's call.
        body = {**mapping(body.get("config")), **body, **mapping(body.get("extra_body"))}
    request = Request(string(body.get("model") or body.get("modelId")), entries=entries, settings=body)
    add_tools(request, _declarations(body), entries)
    if isinstance(body.get("prompt"), dict):  # A stored prompt brings its own.
        request.has_more_tools = True
    for key, value in body.items():
        if key in _INSTRUCTIONS and value:
            request.instructions = plain_text(value)
        elif key in _STORED_HISTORY and value and not isinstance(value, list):
            request.history_at_provider = True
        elif key == "tool_choice":
            request.forces_call = _forces_call(value)
            if mapping(value).get("type") in ("function", "tool"):
                request.forced_tool = string(mapping(value.get("function", value)).get("name"))
    if request.model:
        request.thinking = _thinking(body)
    if "input" in body and any(mapping(entry).get("type") == "item_reference" for entry in entries):
        request.history_at_provider = True
    return request


def plain_text(value: Any) -> str:
    parts = listed(mapping(value).get("parts", value))
    texts = (string(part) or string(first(mapping(part), "text", "content")) for part in parts)
    return "\n".join(text for text in texts if text)


def _thinking(body: dict[str, Any]) -> bool | None:
    switch = mapping(body.get("thinking")).get("type")
    if switch in ("enabled", "disabled"):
        return switch == "enabled"
    if effort := mapping(body.get("reasoning")).get("effort"):
        return effort != "none"
    return False if body.get("reasoning_effort") == "none" else None


def _forces_call(choice: Any) -> bool:
    if not isinstance(choice, dict):
        return choice == "required"
    if choice.get("type") == "allowed_tools":
        return mapping(choice.get("allowed_tools", choice)).get("mode") == "required"
    return choice.get("type") in ("function", "custom", "any", "tool")


def _declarations(body: dict[str, Any]) -> list[Any]:
    tools = body.get("tools")
    if isinstance(tools, dict) and all(isinstance(tool, dict) for tool in tools.values()) and "function" not in tools:
        tools = [{"name": name, **tool} for name, tool in tools.items()]  # The Vercel AI SDK keys its tools by name.
    declared = listed(tools) + [{"type": "function", "function": each} for each in listed(body.get("functions"))]
    if "toolConfig" in body:
        declared += listed(mapping(body["toolConfig"]).get("tools"))
    return declared


def add_tools(request: Request, declarations: list[Any], entries: list[Any]) -> None:
    """Set a request's tools from its declarations, and from those that its entries add later."""
    declared = [tool for tool in declarations if isinstance(tool, dict)]
    request.declarations = declared
    if not declared:
        return
    request.tools = {}
    request.has_more_tools |= len(declared) < len(declarations)  # An SDK also takes a Python function.
    for tool in (*declared, *_added_later(entries)):
        _declare(tool, request.tools)
        request.has_more_tools |= _is_toolset(tool)


def _is_toolset(tool: dict[str, Any]) -> bool:
    """Whether it stands for several tools that the caller runs, whose names the request does not list."""
    kind = string(tool.get("type"))
    if kind == "computer_use" or first(tool, "computerUse", "computer_use") is not None:
        return True
    return "toolset" in kind and kind != "mcp_toolset"


def _added_later(entries: list[Any]) -> Iterator[dict[str, Any]]:
    """The tools that a Responses or Anthropic conversation loads as it goes."""
    for entry in entries:
        if not isinstance(entry, dict):
            continue
        if entry.get("type") == "configuration_update":
            yield from ({"tools": mapping(entry.get("tools")).get(key)} for key in ("add", "replace"))
        elif "tools" in entry:
            yield {"tools": entry["tools"]}
        elif isinstance(entry.get("content"), list):
            additions = (part for part in entry["content"] if mapping(part).get("type") == "tool_addition")
            yield from (mapping(mapping(part.get("tool")).get("definition")) for part in additions)


def _declare(tool: dict[str, Any], tools: dict[str, Any], open_api: bool = False) -> None:
    """Add one tool, or each tool of a group."""
    fields = mapping(tool.get("function") or tool.get("custom") or tool.get("toolSpec")) or tool
    if name := string(fields.get("name")):
        schema = _schema_of(fields, open_api)
        # Namespaces can give one name two schemas, and then neither is sure to apply.
        tools[name] = schema if tools.get(name, schema) == schema else None
    if fields is tool:
        for key in _GROUPS:
            for member in listed(tool.get(key)):
                _declare(mapping(member), tools, open_api=key != "tools")


def _schema_of(fields: dict[str, Any], open_api: bool) -> Any:
    for key in _SCHEMAS:
        schema = fields.get(key)
        if schema is None:
            continue
        if key == "parameters" and open_api:
            schema = _from_open_api(schema)
        elif key == "inputSchema":  # Bedrock wraps it.
            schema = mapping(schema).get("json", schema)
        return decoded(schema)
    return None


def _from_open_api(schema: Any) -> Any:
    """Gemini's `parameters` as JSON Schema: it has upper-case types, `nullable`, and counts written as text."""
    if not isinstance(schema, dict):
        return schema
    converted: dict[str, Any] = {}
    for key, value in schema.items():
        head, *rest = key.split("_")
        keyword = head + "".join(word.title() for word in rest)
        if value is None or value == "TYPE_UNSPECIFIED":
            continue
        if keyword == "type" and isinstance(value, str):
            value = value.lower()
        elif keyword in ("properties", "$defs"):
            value = {name: _from_open_api(member) for name, member in mapping(value).items()}
        elif keyword == "anyOf":
            value = [_from_open_api(branch) for branch in listed(value)]
        elif keyword == "items":
            value = _from_open_api(value)
        elif keyword.startswith(("min", "max")) and string(value).isdecimal() and len(value) < 20:
            value = int(value)
        converted[keyword] = value
    if converted.get("type") in ("integer", "number"):
        converted.pop("enum", None)  # Its members are written as text whatever the type.
    return {"anyOf": [converted, {"type": "null"}]} if converted.get("nullable") is True else converted
