"""What a request says beside its messages, in any provider's spelling."""

from typing import Any

from loops.transcripts.readers.parts import listed, mapping, string
from loops.transcripts.transcript import Request

_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_STORED_HISTORY = ("previous_response_id", "conversation", "cachedContent", "cached_content")
_SCHEMAS = ("input_schema", "parametersJsonSchema", "parameters_json_schema", "parameters")
_GROUPS = ("functionDeclarations", "function_declarations", "tools")


def read_request(body: dict[str, Any], entries: list[Any]) -> Request:
    if "config" in body or "extra_body" in body:  # The keyword arguments of an SDK's call.
        body = {**mapping(body.get("config")), **body, **mapping(body.get("extra_body"))}
    request = Request(string(body.get("model")), tools=_tools(body, entries))
    for key, value in body.items():
        if key in _INSTRUCTIONS and value:
            request.instructions = _plain_text(value)
        elif key in _STORED_HISTORY and value and not isinstance(value, list):
            request.history_at_provider = True
        elif key == "tool_choice":
            request.forces_call = _forces_call(value)
    if request.model:
        request.thinking = _thinking(body)
    if "input" in body and any(mapping(entry).get("type") == "item_reference" for entry in entries):
        request.history_at_provider = True
    return request


def _plain_text(value: Any) -> str:
    parts = listed(mapping(value).get("parts", value))
    return "\n".join(string(part) or string(mapping(part).get("text")) for part in parts)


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


def _tools(body: dict[str, Any], entries: list[Any]) -> dict[str, Any] | None:
    declared = [tool for key in ("tools", "functions") for tool in listed(body.get(key)) if isinstance(tool, dict)]
    if not declared:
        return None
    if "input" in body:  # A Responses conversation can load more tools as it goes.
        declared += [entry for entry in entries if "tools" in mapping(entry)]
    tools: dict[str, Any] = {}
    for tool in declared:
        _declare(tool, tools)
    return tools


def _declare(tool: dict[str, Any], tools: dict[str, Any], open_api: bool = False) -> None:
    """Add one tool, or each tool of a group."""
    fields = mapping(tool.get("function") or tool.get("custom")) or tool
    if name := string(fields.get("name")):
        schema = None
        for key in _SCHEMAS:
            if (schema := fields.get(key)) is not None:
                schema = _from_open_api(schema) if open_api and key == "parameters" else schema
                break
        # Namespaces can give one name two schemas, and then neither is sure to apply.
        tools[name] = schema if tools.get(name, schema) == schema else None
    if fields is tool:
        for key in _GROUPS:
            for member in listed(tool.get(key)):
                _declare(mapping(member), tools, open_api=key != "tools")


def _from_open_api(schema: Any) -> Any:
    """Gemini's `parameters` as JSON Schema: it has upper-case types, `nullable`, and counts written as text."""
    if not isinstance(schema, dict):
        return schema
    converted: dict[str, Any] = {}
    for key, value in schema.items():
        first, *rest = key.split("_")
        keyword = first + "".join(word.title() for word in rest)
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
