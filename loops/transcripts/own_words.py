"""What a person wrote, without what a coding agent adds to the conversation in their name."""

import re
from collections.abc import Iterable

from loops.transcripts.transcript import Message

# Agents' tags have a hyphen, an underscore or capitals. A plain one, such as <div>, may be the person's own.
_BLOCK = re.compile(r"\s*<([a-z]+[-_ ][\w -]+|[A-Z]{4,}|task)>")
_HOLDS_THE_REQUEST = ("user_query", "user_request", "user_message", "task", "command-name", "command-args")
_WHOLLY_ADDED = ("# AGENTS.md instructions", "Caveat: The messages below", "[Request interrupted by user")
_AFTER_EDITOR_CONTEXT = "## My request for Codex:"


def own_words(text: str) -> str:
    """The part of a user's message that the person wrote. Empty if they wrote none of it."""
    if text.lstrip().startswith(_WHOLLY_ADDED):
        return ""
    text = text.rpartition(_AFTER_EDITOR_CONTEXT)[2]
    kept: list[str] = []
    position = 0
    while opening := _BLOCK.match(text, position):
        end = text.find(f"</{opening[1]}>", opening.end())
        if end < 0:
            break
        if opening[1] in _HOLDS_THE_REQUEST:
            kept.append(text[opening.end() : end].strip())
        position = end + len(f"</{opening[1]}>")
    return " ".join([*kept, text[position:].strip()]).strip()


def first_words(messages: Iterable[Message]) -> str:
    """The first words that a person wrote. If there are none, the first message in their name."""
    fallback = ""
    for message in messages:
        if message.role == "user" and message.text.strip():
            words = "" if message.thread else own_words(message.text)
            if words:
                return words
            fallback = fallback or message.text
    return fallback
