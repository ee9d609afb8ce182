"""Streams in formats that no provider here speaks, each joined into a reply, with whether it came to its end."""

from collections import defaultdict
from collections.abc import Callable
from itertools import groupby
from typing import Any

from loops.transcripts.readers.parts import decoded, listed, mapping, string

Json = dict[str, Any]


def _gemini(events: list[Json]) -> tuple[Json, bool]:
    """It sends each call whole, and only text in pieces. So does Ollama."""
    candidates = [mapping(next(iter(listed(event.get("candidates"))), None)) for event in events]
    pieces = [mapping(part) for each in candidates for part in listed(mapping(each.get("content")).get("parts"))]
    parts: list[Json] = []
    for (is_text, _), group in groupby(pieces, lambda part: (isinstance(part.get("text"), str), part.get("thought"))):
        run = list(group)
        parts += [run[-1] | {"text": "".join(part["text"] for part in run)}] if is_text else run
    candidate = candidates[-1] | {"content": {"role": "model", "parts": parts}}
    return events[-1] | {"candidates": [candidate]}, any(each.get("finishReason") for each in candidates)


def _ollama(events: list[Json]) -> tuple[Json, bool]:
    pieces = [mapping(event.get("message")) for event in events]
    message: Json = {key: "".join(string(piece.get(key)) for piece in pieces) for key in ("content", "thinking")}
    message |= {
        "role": "assistant",
        "tool_calls": [call for piece in pieces for call in listed(piece.get("tool_calls"))],
    }
    return events[-1] | {"message": message}, events[-1].get("done") is True


def _bedrock(events: list[Json]) -> tuple[Json, bool]:
    blocks: dict[str, list[Json]] = defaultdict(list)
    ends: Json = {}
    for event in events:
        if body := mapping(event.get("contentBlockStart") or event.get("contentBlockDelta")):
            blocks[str(body.get("contentBlockIndex"))].append(mapping(body.get("start") or body.get("delta")))
        ends |= mapping(event.get("messageStop") or event.get("metadata"))
    message = {"role": "assistant", "content": list(map(_bedrock_block, blocks.values()))}
    return ends | {"output": {"message": message}}, "stopReason" in ends


def _bedrock_block(pieces: list[Json]) -> Json:
    def joined(key: str, inner: str) -> str:
        return "".join(string(mapping(piece.get(key)).get(inner)) for piece in pieces)

    if "toolUse" in pieces[0]:
        return {"toolUse": mapping(pieces[0]["toolUse"]) | {"input": decoded(joined("toolUse", "input") or "{}")}}
    if "reasoningContent" in pieces[0]:
        return {"reasoningContent": {"reasoningText": {"text": joined("reasoningContent", "text")}}}
    return {"text": "".join(string(piece.get("text")) for piece in pieces)} if "text" in pieces[0] else pieces[0]


def _vercel(events: list[Json]) -> tuple[Json, bool]:
    """The stream that builds one UI message: every step of a turn, each call with its result."""
    parts: dict[object, Json] = {}
    texts: dict[object, list[str]] = defaultdict(list)
    step = 0
    for number, event in enumerate(events):
        kind = string(event.get("type"))
        if kind in ("text-delta", "reasoning-delta"):
            key: object = step, kind, str(event.get("id"))
            parts.setdefault(key, {"type": kind.removesuffix("-delta")})
            texts[key].append(string(event.get("delta")))
        elif kind.startswith("tool-") and (key := string(event.get("toolCallId"))):
            parts[key] = parts.get(key, {}) | event | {"type": "dynamic-tool", "state": kind.removeprefix("tool-")}
            texts[key].append(string(event.get("inputTextDelta")))
        elif kind == "start-step":
            parts[number], step = {"type": "step-start"}, step + 1
        elif not kind.endswith(("start", "-end", "finish", "-step", "metadata", "error", "abort")):
            parts[number] = event
    for key, pieces in texts.items():
        parts[key].setdefault("input" if "state" in parts[key] else "text", "".join(pieces))
    return {"role": "assistant", "parts": list(parts.values())}, any(event.get("type") == "finish" for event in events)


JOINERS: dict[str, Callable[[list[Json]], tuple[Json, bool]]] = {
    "gemini": _gemini,
    "ollama": _ollama,
    "bedrock": _bedrock,
    "vercel": _vercel,
}
