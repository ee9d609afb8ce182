"""Find calls and results in what no reader reads, so that lint does not call such input clean.

A *suspect* is an object, or a stretch of text, that looks like a call or a result. Logs often give one call in two
places, so a suspect counts only if it is not `Known`: if no call or result that was read has its id or its tool.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from loops.transcripts.source import decode
from loops.transcripts.transcript import Message

_CALL_WORD = re.compile(
    r"(tool|function|fn)s?[-_ ]?(call|use|invocation|request|result|response|output|execution)s?"
    r"([-_ ]?(list|json|chunks))?$",
    re.IGNORECASE,
)
_LOOSE_WORD = re.compile(r"tool|function|call|invo[kc]|action|observation", re.IGNORECASE)
_IDS = ("id", "call_id", "callId", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId")
_NAMES = ("name", "tool", "tool_name", "toolName", "function", "function_name")
_ARGUMENTS = ("arguments", "args", "input", "params", "tool_input", "tool_args", "action_input")
# Text that is data and not prose: JSON, a repr or a stream, perhaps cut short.
_DATA = re.compile(r"""\s*+(?:[\[{]|[\w.]++\(|data:|event:|\w:[{"]|b['"]|\w++=)""")
_CALL_IN_TEXT = re.compile(
    r"""(?:[Tt]ool|[Ff]unction)[-_]?(?:[Cc]alls?|[Uu]se|[Rr]esult|[Rr]esponse|[Ii]nvocations?)(?:_id|Id)?"""
    r"""(?:\\*+["']?\s?[:=]\s*+(?:\[\s*+[^\]\s]|\{\s*+[^}\s]|\\*+["']\w|[A-Z]\w*+\()|(?:Part|Block)?\(\s*+\w++=)"""
    r"""|type\\*+["']?\s?[:=]\s?\\*+["'](?:tool|function)[-_](?:call|use|result)|Tool Calls:\n"""
)
_WORD = re.compile(r"[\w.|-]+(?::\w+)?")
_CALL_ID = re.compile(r"(?:call|toolu|tooluse|fc)_(?!id$)")
_NEARBY = 300  # Characters on each side of a call's sign, in which its id is looked for.


def unread_keys(
    fields: dict[str, Any], read: Collection[str], messages: Iterable[Message], *, strictly: bool = False
) -> tuple[str, ...]:
    """Words for each key outside `read` that holds what looks like a call, unless it only repeats one of the messages'.

    `strictly` is for what stands around a conversation, where data sets keep the calls that they expected.
    """
    suspects = []
    for key, value in fields.items():
        if value and key not in read:
            found = list(_suspects(key, value, strictly))
            if found:
                suspects.append((key, found))
    if not suspects:
        return ()
    known = Known(messages)
    return tuple(f"the key {key}" for key, found in suspects if not all(map(known.has, found)))


def may_hold_a_call(value: Any, key: str = "") -> bool:
    return any(True for _ in _suspects(key, value, strictly=True))


def mentions_a_call(text: str) -> bool:
    return _CALL_IN_TEXT.search(text) is not None


def is_named_for_calls(name: str) -> bool:
    return _LOOSE_WORD.search(name) is not None


def is_itself_a_call(entry: dict[str, Any]) -> bool:
    """Whether a message in which no call was read names, in its own keys, a tool and its arguments."""
    if str(entry.get("recipient")).startswith("functions."):
        return True
    return not entry.keys().isdisjoint(_ARGUMENTS) and any(entry.get(key) for key in (*_NAMES, "action"))


class Known:
    """The calls and results that were read."""

    def __init__(self, messages: Iterable[Message]) -> None:
        both = [each for message in messages for each in message.calls_and_results]
        self.ids = {each.call_id for each in both}
        self.tools = {each.tool for each in both}
        self.marks = {each.call_id or each.tool for each in both}

    def covers(self, key: str, value: Any) -> bool:
        """Whether everything in the value that looks like a call only repeats one that was read."""
        return all(map(self.has, _suspects(key, value, strictly=True)))

    def has(self, suspect: Any) -> bool:
        if isinstance(suspect, str):
            words = _WORD.findall(suspect)
            if any(map(_CALL_ID.match, words)):
                return not self.marks.isdisjoint(words)
            # Long arguments put the id out of sight, and then the tool's name must do.
            return not (self.marks.isdisjoint(words) and self.tools.isdisjoint(words))
        inner = suspect["function"] if isinstance(suspect.get("function"), dict) else suspect
        if ids := [suspect[key] for key in _IDS if suspect.get(key) and isinstance(suspect[key], str)]:
            return not self.ids.isdisjoint(ids)
        return not self.tools.isdisjoint(inner[key] for key in _NAMES if isinstance(inner.get(key), str))


def _suspects(key: str, value: Any, strictly: bool) -> Iterator[Any]:
    if isinstance(value, list):
        for member in value:
            if isinstance(member, (dict, list, str)):
                yield from _suspects(key, member, strictly)
    elif isinstance(value, str):
        if _DATA.match(value):
            yield from _in_text(key, value, strictly)
    elif isinstance(value, dict) and value:
        if _looks_like_a_call(key, value, strictly):
            yield value
            return
        for name, member in value.items():
            if member and isinstance(member, (dict, list, str)):
                yield from _suspects(name, member, strictly)


def _in_text(key: str, text: str, strictly: bool) -> Iterator[Any]:
    is_named = _CALL_WORD.search(key)
    if not (is_named or mentions_a_call(text)):
        return
    try:
        value = decode(text)
    except ValueError:
        if is_named:
            yield text
        else:
            for sign in _CALL_IN_TEXT.finditer(text):
                yield text[max(sign.start() - _NEARBY, 0) : sign.start() + _NEARBY]
    else:
        yield from _suspects(key, value, strictly)


def _looks_like_a_call(key: str, fields: dict[str, Any], strictly: bool) -> bool:
    kind = fields.get("type")
    has_name = not fields.keys().isdisjoint(_NAMES)
    if (isinstance(kind, str) and _CALL_WORD.match(kind)) or (has_name and "tool_input" in fields):
        return True
    if _CALL_WORD.search(key) and not all(type(value) is int for value in fields.values()):  # Not a table of counts.
        return not strictly or has_name or not fields.keys().isdisjoint(_IDS)
    if strictly or not has_name:
        return False
    if not fields.keys().isdisjoint(_ARGUMENTS):
        return True
    return "result" in fields if key == "tools" else is_named_for_calls(key)
