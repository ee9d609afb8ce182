"""One reader for each format. A reader turns an entry of its own shape into a Message, and any other into None.

`read_entry` asks them in turn, so a file may mix formats, and no entry needs another to be understood. Nothing is
dropped: an entry that no reader takes becomes a message with the role `other`. Whatever may hold a call that was not
read is named in the message's `unread`, which lint reports.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from loops.transcripts.readers import (
    anthropic,
    atif,
    bedrock,
    chat,
    claude_code,
    codex,
    gemini,
    genai,
    interactions,
    langchain,
    openhands,
    pydantic_ai,
    responses,
    vercel,
)
from loops.transcripts.readers.facts import moment, note_reply
from loops.transcripts.readers.parts import first, named, string
from loops.transcripts.source import repeated_keys
from loops.transcripts.transcript import Message
from loops.transcripts.unread import is_itself_a_call, is_named_for_calls, may_hold_a_call, unread_keys

Reader = Callable[[dict[str, Any]], Message | None]

# Where shapes overlap, the narrower one comes first. Beside each are the keys that it reads, or None for a log, whose
# lines repeat their calls in ways of their own.
_READERS: tuple[tuple[str, Reader, frozenset[str] | None], ...] = (
    ("claude-code", claude_code.read, None),
    ("codex", codex.read, None),
    ("atif", atif.read, atif.KEYS),
    ("openhands", openhands.read, openhands.KEYS),
    ("pydantic-ai", pydantic_ai.read, frozenset({"parts"})),
    ("otel", genai.read, frozenset({"parts"})),
    ("vercel", vercel.read, vercel.KEYS),
    ("gemini", gemini.read, frozenset({"parts", "content", "actions"})),
    ("langchain", langchain.read, langchain.KEYS),
    ("anthropic", anthropic.read, frozenset({"content"})),
    ("bedrock", bedrock.read, frozenset({"content"})),
    ("interactions", interactions.read, frozenset({"content", "arguments", "result"})),
    ("responses", responses.read, responses.KEYS),
    ("chat", chat.read, chat.KEYS),
)
_PLAIN_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content"})
_REPR = re.compile(r"\w*(?:Message|Block|Call|Item)\(\w+=")
_LONGEST_REPR = 200_000
_READ_SINCE_THE_FIRST_RELEASE = ("codex", "atif", "openhands", "otel", "vercel", "bedrock", "interactions")


def read_entry(entry: Any) -> tuple[str | None, Message]:
    """Read one entry. Returns its format and its message.

    The format is None if the entry does not give it away, since several formats share a role with plain text.
    """
    if type(entry) is str or (type(entry) is dict and _has_printed_parts(entry)):
        return _read_printed(entry)
    return _read(entry)


def _has_printed_parts(entry: dict[str, Any]) -> bool:
    parts = entry.get("content")
    return type(parts) is list and str in map(type, parts) and "tool_call_id" not in entry


def _read_printed(entry: Any) -> tuple[str | None, Message]:
    """Read an entry that is, or has parts that are, reprs. `json.dumps(messages, default=str)` saves an SDK's so."""
    parsed = _printed(entry) if type(entry) is str else entry | {"content": list(map(_printed, entry["content"]))}
    format_name, message = _read(parsed)
    message.misread_before |= parsed != entry and bool(message.calls or message.results)
    if type(entry) is dict and any(type(part) is str and may_hold_a_call(part) for part in parsed["content"]):
        message.unread += ("a part that was saved as text",)
    return format_name, message


def _printed(value: Any) -> Any:
    if type(value) is str and len(value) < _LONGEST_REPR and _REPR.match(value):
        from loops.transcripts.pastes import python  # Imported here because the paste readers import these readers.

        with suppress(ValueError):
            return python.parse(value, {})
    return value


def _read(entry: Any) -> tuple[str | None, Message]:
    if not isinstance(entry, dict):
        return None, _unknown(entry)
    if type(entry) is not dict:  # `source` gives a subclass for an object that repeats a key.
        twice = repeated_keys(entry)
        if twice:
            format_name, once = read_entry(dict(entry))
            once.unread += (f"the key {twice[0]}, which is given twice",)
            return format_name, once
    # Most entries can only be Chat Completions', which spares asking the other readers.
    is_plain = entry.keys() <= _PLAIN_KEYS and not isinstance(entry.get("content"), (list, dict))
    message = chat.read_plain(entry) if is_plain else None
    if message:
        format_name = "chat" if message.calls or message.results else None
        return format_name, message
    readers = _READERS[-1:] if is_plain else _READERS
    for name, read, keys in readers:
        if message := read(entry):
            message.named_role = string(entry.get("role"))
            has_calls = bool(message.calls or message.results or message.then)
            if not is_plain:
                _add_common_fields(message, entry, keys)
            message.misread_before |= has_calls and name in _READ_SINCE_THE_FIRST_RELEASE
            if name == "chat" and not has_calls:
                return None, message
            return name, message
    message = _unknown(entry)
    if isinstance(entry.get("role"), str):  # A message all the same, and its calls still need their results.
        message.calls = tuple(chat.read_calls(entry))
        message.aside = False
        message.named_role = entry["role"]
        if is_plain and not is_named_for_calls(entry["role"]):
            message.unread = ()
    return None, message


def _add_common_fields(message: Message, entry: dict[str, Any], keys: frozenset[str] | None) -> None:
    """Add the time, model and usage that an entry of any format may have, and search its other keys for calls."""
    if when := first(entry, "timestamp", "createdAt", "created_at"):
        message.at = message.at or moment(when)
    if message.role == "assistant":
        note_reply(message, entry)
    if keys is not None:
        message.unread += unread_keys(entry, keys, (message, *message.then))
        if message.role == "assistant" and "role" in entry and not message.calls and is_itself_a_call(entry):
            message.unread += (named("an entry", entry),)


def _unknown(entry: Any) -> Message:
    members: Iterable[Any] = (entry,)
    if isinstance(entry, dict):
        members = entry.values()
    elif isinstance(entry, list):
        members = entry
    has_substance = any(member and isinstance(member, (str, list, dict)) for member in members)
    return Message("other", extras=(entry,), unread=(named("an entry", entry),) if has_substance else (), aside=True)
