"""Find calls and results under keys that no reader reads, so that lint does not call such input clean."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from loops.transcripts.transcript import Message

_CALL_WORD = re.compile(
    r"(tool|function|fn)s?[-_ ]?(call|use|invocation|request|result|response|output|execution)s?([-_ ]?(list|json))?$",
    re.IGNORECASE,
)
_LOOSE_WORD = re.compile(r"tool|function|call|invo[kc]|action|observation", re.IGNORECASE)
_IDS = ("id", "call_id", "callId", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId")
_NAMES = ("name", "tool", "tool_name", "toolName", "function")
_ARGUMENTS = ("arguments", "args", "input", "params")


def unread_keys(
    fields: dict[str, Any], read: Collection[str], messages: Iterable[Message], *, strictly: bool = False
) -> tuple[str, ...]:
    """Words for each key outside `read` that holds what looks like a call, unless it only repeats one of the messages'.

    `strictly` is for what stands around a conversation, where data sets keep the calls that they expected.
    """
    suspects = [
        (key, found)
        for key, value in fields.items()
        if value and key not in read and (found := list(_suspects(key, value, strictly)))
    ]
    if not suspects:
        return ()
    known = {name for message in messages for call in message.calls for name in (call.call_id, call.tool)}
    known |= {name for message in messages for result in message.results for name in (result.call_id, result.tool)}
    return tuple(f"the key {key}" for key, found in suspects if not all(_is_copy(each, known) for each in found))


def may_hold_a_call(value: Any) -> bool:
    return any(True for _ in _suspects("", value, strictly=True))


def _suspects(key: str, value: Any, strictly: bool) -> Iterator[Any]:
    if isinstance(value, list):
        for member in value:
            if isinstance(member, (dict, list, str)):
                yield from _suspects(key, member, strictly)
    elif isinstance(value, str):
        if value.startswith(("{", "[{")) and value != "{}" and _CALL_WORD.search(key):
            yield value
    elif isinstance(value, dict) and value:
        if _looks_like_a_call(key, value, strictly):
            yield value
            return
        for name, member in value.items():
            if member and isinstance(member, (dict, list, str)):
                yield from _suspects(name, member, strictly)


def _looks_like_a_call(key: str, fields: dict[str, Any], strictly: bool) -> bool:
    kind, has_name = fields.get("type"), any(name in fields for name in _NAMES)
    if isinstance(kind, str) and _CALL_WORD.match(kind):
        return True
    if _CALL_WORD.search(key) and not all(type(value) is int for value in fields.values()):  # Not a table of counts.
        return not strictly or has_name or any(name in fields for name in _IDS)
    if strictly or not has_name:
        return False
    return any(name in fields for name in _ARGUMENTS) or (bool(_LOOSE_WORD.search(key)) and key != "tools")


def _is_copy(value: Any, known: set[str | None]) -> bool:
    if not isinstance(value, dict):
        return False
    inner = value["function"] if isinstance(value.get("function"), dict) else value
    ids = [value[key] for key in _IDS if value.get(key) and isinstance(value[key], str)]
    names = ids or [inner[key] for key in _NAMES if isinstance(inner.get(key), str)]
    return not known.isdisjoint(names)
