"""The Vercel AI SDK: model messages, UI messages, and the `toolInvocations` of its older versions."""

from typing import Any

from loops.transcripts.readers.parts import ROLES, Parts, first, listed, mapping, object_text, string, text_or_json
from loops.transcripts.transcript import Call, Message, Result

KEYS = frozenset({"content", "parts", "toolInvocations"})
_MODEL_PARTS = ("tool-call", "tool-result", "tool-error", "tool-approval-request", "tool-approval-response")
_FAILURES = ("error-text", "error-json", "execution-denied")


def read(entry: dict[str, Any]) -> Message | None:
    role = ROLES.get(string(entry.get("role")))
    pieces = _pieces(entry) if role else None
    if role is None or pieces is None:
        return None
    steps = [Parts()]  # A UI message holds every step of a turn, each call with its result.
    for piece in pieces:
        kind = string(mapping(piece).get("type"))
        if kind == "step-start" or (kind == "text" and steps[-1].results and steps[-1].calls):
            steps.append(Parts())
        if kind != "step-start":
            _add(kind, piece, steps[-1])
    content = entry.get("content")
    if pieces is not content and not isinstance(content, str):
        steps[-1].note_others({"content": content})
    found = [
        step.message(role) for step in steps if step.text or step.reasoning or step.calls or step.results or step.extras
    ]
    message, *rest = found or [Message(role)]
    message.then = tuple(rest)
    message.aside = role == "tool" and not message.results  # It only answers a request for approval.
    return message


def _pieces(entry: dict[str, Any]) -> list[Any] | None:
    """The entry's parts, with older `toolInvocations` as parts too. None if the entry is not the AI SDK's."""
    parts, content = listed(entry.get("parts")), entry.get("content")
    if not any("type" in mapping(part) for part in parts):
        parts = []
    if invocations := listed(entry.get("toolInvocations")):
        if any(mapping(part).get("type") == "tool-invocation" for part in parts):
            return parts
        older = [{"type": "tool-invocation", "toolInvocation": each} for each in invocations]
        if not parts and content:
            parts = [{"type": "text", "text": content}]
        return older + parts
    if parts:
        return parts
    is_own = isinstance(content, list) and any(mapping(part).get("type") in _MODEL_PARTS for part in content)
    return content if is_own else None


def _add(kind: str, piece: Any, parts: Parts) -> None:
    if kind == "tool-invocation":
        fields = mapping(piece.get("toolInvocation"))
        _add_call(fields, string(fields.get("toolName")), parts)
        if "result" in fields:
            _answer(parts, parts.result_text(fields["result"]), failed=False)
    elif not (kind.startswith("tool-") or kind == "dynamic-tool") or kind.startswith("tool-approval-r"):
        parts.add_content([piece])
    elif piece.get("providerExecuted") is True:
        parts.extras.append(piece)
    elif "state" in piece or kind not in _MODEL_PARTS:
        tool = string(piece.get("toolName")) if kind == "dynamic-tool" else kind.removeprefix("tool-")
        _add_ui_call(piece, tool, parts)
    elif kind == "tool-call":
        _add_call(piece, string(piece.get("toolName")), parts)
    elif _provider_ran(piece.get("toolCallId"), parts):
        parts.extras.append(piece)
    else:
        parts.results.append(_result(kind, piece, parts))


def _provider_ran(call_id: Any, parts: Parts) -> bool:
    """Whether one of the latest extras is a call with this id that the provider ran."""
    latest = map(mapping, parts.extras[-50:])
    return any(extra.get("providerExecuted") is True and extra.get("toolCallId") == call_id for extra in latest)


def _add_call(fields: dict[str, Any], tool: str, parts: Parts) -> None:
    arguments = object_text(first(fields, "input", "args", "rawInput"))
    parts.calls.append(Call(string(fields.get("toolCallId")) or None, tool, arguments))


def _add_ui_call(part: dict[str, Any], tool: str, parts: Parts) -> None:
    _add_call(part, tool, parts)
    state = part.get("state")
    if state == "output-available":
        _answer(parts, parts.result_text(part.get("output")), failed=False)
    elif state in ("output-error", "input-error"):
        _answer(parts, text_or_json(part.get("errorText", "")), failed=True)
    elif state == "output-denied":
        _answer(parts, string(mapping(part.get("approval")).get("reason")) or "Denied.", failed=True)


def _answer(parts: Parts, text: str, failed: bool) -> None:
    call = parts.calls[-1]
    call.result = Result(call.call_id, call.tool, text, failed, call=call)
    parts.results.append(call.result)


def _result(kind: str, part: dict[str, Any], parts: Parts) -> Result:
    output = first(part, "output", "result", "error")
    shape = mapping(output).get("type")
    if shape == "execution-denied":
        output = output.get("reason") or "Denied."
    elif shape in ("text", "json", "content", *_FAILURES) and "value" in output:
        output = output["value"]
    failed = kind == "tool-error" or shape in _FAILURES or part.get("isError") is True
    call_id, tool = string(part.get("toolCallId")) or None, string(part.get("toolName")) or None
    return Result(call_id, tool, parts.result_text(output), failed)
