"""Checks of the content of messages, as it was written. `table` says which provider wants which."""

from typing import Any

from loops.transcripts.findings import Finding, Findings, finding, shorten
from loops.transcripts.readers.parts import first, listed, mapping, string
from loops.transcripts.refusals.sent import Sent

# Each API keeps gaining kinds of part, so a part is only refused if it is known to be another API's, or another role's.
_CHAT_MEDIA = frozenset({"image_url", "input_audio", "file"})
_RESPONSES_INPUT = frozenset({"input_text", "input_image", "input_file"})
_ANTHROPIC_MEDIA = frozenset({"image", "document"})
_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_MOST_CACHE_MARKS = 4


def _refused_part(index: int, position: int, part: dict[str, Any]) -> Finding:
    kind = string(part.get("type"))
    detail = f"part {position} has the type {shorten(kind, 40)}" if kind else f"part {position} has no type"
    return finding("part_type", index, detail=detail)


def chat_parts(sent: Sent) -> Findings:
    """Report parts that Chat Completions refuses. A result's content is left to a rule of its own."""
    foreign = {"", "output_text", "thinking", *_RESPONSES_INPUT, *_ANTHROPIC_MEDIA}
    for index, entry, position, part in sent.parts():
        kind, role = string(part.get("type")), entry.get("role")
        if role == "tool":
            continue
        if kind in foreign or (kind in _CHAT_MEDIA and role != "user"):
            yield _refused_part(index, position, part)
        elif kind == "image_url" and "url" not in mapping(part.get("image_url")):
            yield finding("image_address", index, detail=str(position))


def chat_content(sent: Sent) -> Findings:
    for index, entry in sent.entries:
        content, role = entry.get("content"), entry.get("role")
        if content is None and role in ("user", "system", "developer"):
            yield finding("empty_message", index)
        elif role != "tool" and not isinstance(content, str | list | None):
            yield finding("content_type", index)


def responses_parts(sent: Sent) -> Findings:
    for index, entry, position, part in sent.parts():
        if "role" not in entry:
            continue
        of_other_role = _RESPONSES_INPUT if entry["role"] == "assistant" else {"output_text"}
        if string(part.get("type")) in {"text", "image_url", "file", *_ANTHROPIC_MEDIA, *of_other_role}:
            yield _refused_part(index, position, part)


def anthropic_parts(sent: Sent) -> Findings:
    foreign = {"", "output_text", *_CHAT_MEDIA, *_RESPONSES_INPUT}
    for index, _, position, part in sent.parts():
        source = mapping(part.get("source"))
        if string(part.get("type")) in foreign:
            yield _refused_part(index, position, part)
        elif part.get("type") == "image" and source.get("media_type", _IMAGE_TYPES[0]) not in _IMAGE_TYPES:
            detail = f"part {position} has {shorten(string(source['media_type']), 40) or 'none'}"
            yield finding("image_type", index, detail=detail)
    for index, entry in sent.entries:
        if not isinstance(entry.get("content"), str | list | None):
            yield finding("content_type", index)


def no_images(sent: Sent) -> Findings:
    for index, entry, position, part in sent.parts():
        if part.get("type") == "image_url" and entry.get("role") == "user":
            yield finding("image_for_text_model", index, detail=str(position))


def empty_messages(sent: Sent) -> Findings:
    """A last message of the assistant's may be empty, since the model is to go on from it."""
    last = len(sent.request.entries) - 1
    for index, entry in sent.entries:
        role = entry.get("role")
        if role not in ("user", "assistant", "model") or entry.get("tool_calls"):
            continue
        if not first(entry, "content", "parts") and not (index == last and role == "assistant"):
            yield finding("empty_message", index)


def empty_texts(sent: Sent) -> Findings:
    for index, entry in sent.entries:
        if string(entry.get("content")).isspace():
            yield finding("empty_text", index, detail="0")
    for index, entry, position, part in sent.parts():
        text = part.get("text")
        if not isinstance(text, str) or part.get("type", "text") != "text":
            continue
        siblings = listed(entry.get("content"))
        # Claude itself writes white space between the pieces of a text with citations.
        has_words = text.strip() or any(string(mapping(each).get("text")).strip() for each in siblings)
        if not text or not has_words:
            yield finding("empty_text", index, detail=str(position))


def empty_errors(sent: Sent) -> Findings:
    for index, _, position, part in sent.parts():
        result = mapping(part.get("toolResult")) or part
        if (result.get("is_error") is True or result.get("status") == "error") and not result.get("content"):
            yield finding("empty_error_result", index, detail=str(position))


def json_results(sent: Sent) -> Findings:
    for index, _, _, part in sent.parts():
        blocks = listed(mapping(part.get("toolResult")).get("content"))
        if any(not isinstance(mapping(block).get("json", {}), dict) for block in blocks):
            yield finding("result_not_an_object", index)


def signed_thinking(sent: Sent) -> Findings:
    for index, _, position, part in sent.parts():
        if part.get("type") == "thinking" and not part.get("signature"):
            yield finding("unsigned_thinking", index, detail=str(position))


def cache_marks(sent: Sent) -> Findings:
    blocks = [*listed(sent.request.settings.get("system")), *sent.request.declarations]
    blocks += [part for _, _, _, part in sent.parts()]
    count = sum(1 for block in blocks if mapping(block).get("cache_control"))
    if count > _MOST_CACHE_MARKS:
        yield finding("cache_marks", None, detail=str(count))
