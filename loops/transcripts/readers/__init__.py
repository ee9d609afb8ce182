"""One reader for each format. A reader turns an entry of its own shape into a Message, and any other into None."""

from typing import Any

from loops.transcripts.readers import anthropic, chat, claude_code, gemini, langchain, pydantic_ai, responses
from loops.transcripts.transcript import Message

# Where shapes overlap, the narrower one comes first.
_READERS = (
    ("claude-code", claude_code.read),
    ("pydantic-ai", pydantic_ai.read),
    ("gemini", gemini.read),
    ("langchain", langchain.read),
    ("anthropic", anthropic.read),
    ("responses", responses.read),
    ("chat", chat.read),
)
_CHAT_KEYS = frozenset({"role", "content", "name", "tool_calls", "tool_call_id", "reasoning_content"})


def read_entry(entry: Any) -> tuple[str | None, Message]:
    """The message, and its format if the entry gives that away: several formats share a role with plain text."""
    if isinstance(entry, dict):
        # Most entries can only be the last reader's, which spares asking the others.
        only_chat = entry.keys() <= _CHAT_KEYS and not isinstance(entry.get("content"), (list, dict))
        for name, read in _READERS[-1:] if only_chat else _READERS:
            if message := read(entry):
                return (name if name != "chat" or message.calls or message.results else None), message
        if isinstance(entry.get("role"), str):  # A message all the same, and its calls still need their results.
            return None, Message("other", calls=tuple(chat.read_calls(entry)), extras=(entry,))
    return None, Message("other", extras=(entry,), aside=True)
