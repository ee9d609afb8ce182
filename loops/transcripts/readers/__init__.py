"""One reader for each format. A reader turns an entry of its own shape into a Message, and any other into None."""

from collections.abc import Callable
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
from loops.transcripts.transcript import Message
from loops.transcripts.unread import unread_keys

Reader = Callable[[dict[str, Any]], Message | None]

# Where shapes overlap, the narrower one comes first. Beside each are the keys that it reads, or None for a log, whose
# lines repeat their calls in ways of their own.
_READERS: tuple[tuple[str, Reader, frozenset[str] | None], ...] = (
    ("claude-code", claude_code.read, None),
    ("codex", codex.read, None),
    ("atif", atif.read, None),
    ("openhands", openhands.read, None),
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
_READ_SINCE_THE_FIRST_RELEASE = ("codex", "atif", "openhands", "otel", "vercel", "bedrock", "interactions")


def read_entry(entry: Any) -> tuple[str | None, Message]:
    """The message, and its format if the entry gives that away: several formats share a role with plain text."""
    if not isinstance(entry, dict):
        return None, _unknown(entry)
    # Most entries can only be Chat Completions', which spares asking the other readers.
    is_plain = entry.keys() <= _PLAIN_KEYS and not isinstance(entry.get("content"), (list, dict))
    if is_plain and (message := chat.read_plain(entry)):
        return "chat" if message.calls or message.results else None, message
    for name, read, keys in _READERS[-1:] if is_plain else _READERS:
        if message := read(entry):
            message.named_role = string(entry.get("role"))
            has_calls = bool(message.calls or message.results or message.then)
            _complete(message, entry, keys)
            message.misread_before |= has_calls and name in _READ_SINCE_THE_FIRST_RELEASE
            return (name if name != "chat" or has_calls else None), message
    message = _unknown(entry)
    if isinstance(entry.get("role"), str):  # A message all the same, and its calls still need their results.
        message.calls, message.aside, message.named_role = tuple(chat.read_calls(entry)), False, entry["role"]
        if is_plain:
            message.unread = ()
    return None, message


def _complete(message: Message, entry: dict[str, Any], keys: frozenset[str] | None) -> None:
    if when := first(entry, "timestamp", "createdAt", "created_at"):
        message.at = message.at or moment(when)
    if message.role == "assistant":
        note_reply(message, entry)
    if keys is not None:
        message.unread += unread_keys(entry, keys, (message, *message.then))


def _unknown(entry: Any) -> Message:
    members = entry.values() if isinstance(entry, dict) else entry if isinstance(entry, list) else (entry,)
    has_substance = any(member and isinstance(member, (str, list, dict)) for member in members)
    return Message("other", extras=(entry,), unread=(named("an entry", entry),) if has_substance else (), aside=True)
