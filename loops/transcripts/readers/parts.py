"""What the readers share. A file can hold any type anywhere, so every value is checked as it is taken."""

import re
from typing import Any

from loops.core import jsontext
from loops.transcripts.source import decode
from loops.transcripts.transcript import Call, Message, Result, Role
from loops.transcripts.unread import may_hold_a_call, unread_keys

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
    "ipython": "tool",
}
_TEXT_TYPES = ("text", "input_text", "output_text", "summary_text", "reasoning_text")
# Parts that hold no call for the caller to answer: media, citations, markers, and tools that the provider ran.
_INERT_TYPE = re.compile(
    r"((input|output)_)?(image|audio|video|file|document)([-_](url|file|data|id))?|media|blob|uri|binary|text(-plain)?"
    r"|refusal|search_result|source(-url|-document)?|compaction|container_upload|fallback|citations?"
    r"|redacted_thinking|tool_(addition|removal|reference)|mcp_\w+|server_tool_\w+|cache[-_]point"
    r"|(advisor|\w*code_execution|tool_search|web_fetch|web_search)_tool_result|redacted-reasoning|reasoning-file"
    r"|tool-approval-(request|response)|reference|(web_search|file_search|code_interpreter|image_generation)_call"
)
_INERT_KEYS = frozenset(  # The same, where a part is named by its key and not by a type. In lower case, without "_".
    "image document video audio cachepoint guardcontent citationscontent searchresult inlinedata filedata "  # noqa: SIM905
    "executablecode codeexecutionresult videometadata mediaresolution partmetadata thought thoughtsignature "
    "audiotranscription mediaprocessing speechmetadata documentmetadata spreadsheetmetadata audiometadata "
    "imagemetadata".split()
)


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    """A list as it is, nothing for null, and any other value as a list of one."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def first_item(value: Any, default: Any = None) -> Any:
    """The first item of `listed(value)`, or the default if there is none."""
    items = listed(value)
    return items[0] if items else default


def first(fields: dict[str, Any], *keys: str) -> Any:
    """The value of the first of these keys that has one."""
    for key in keys:
        value = fields.get(key)
        if value is not None:
            return value
    return None


def decoded(value: Any) -> Any:
    """The object or list that a string holds as JSON. Any other value is given back."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            return decode(value)
        except ValueError:
            pass
    return value


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def argument_text(value: Any) -> str:
    """Arguments in a format that gives them as text, though some servers send an object."""
    return "" if value is None else text_or_json(value)


def object_text(value: Any) -> str:
    """Arguments in a format that gives them as an object, or leaves them out where there are none."""
    return "{}" if value is None else text_or_json(value)


def is_inert(part: Any) -> bool:
    """Whether a part is known to hold no call for the caller to answer."""
    if not isinstance(part, dict):
        return not isinstance(part, list)
    if kind := string(part.get("type")):
        if kind.startswith(("data", "custom")):  # An application's own data, which may be anything.
            return kind.partition("-")[0] in ("data", "custom") and not may_hold_a_call(part)
        return bool(_INERT_TYPE.fullmatch(kind))
    return all(value is None or key.replace("_", "").lower() in _INERT_KEYS for key, value in part.items())


def named(noun: str, value: Any) -> str:
    """Words for something that was not understood: its type, or else its keys."""
    fields = mapping(value)
    if kind := string(first(fields, "type", "part_kind", "kind")):
        return f"{noun} of the type {kind}"
    return f"{noun} with the keys {', '.join(list(fields)[:5])}" if fields else noun


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


class Parts:
    """Gathers the pieces of one message."""

    __slots__ = ("beside", "calls", "extras", "reasoning", "results", "text", "unread")

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[Call] = []
        self.results: list[Result] = []
        self.extras: list[Any] = []
        self.unread: list[str] = []
        self.beside: list[dict[str, Any]] = []  # Keys that stood beside a part's own.

    def add_content(self, content: Any) -> None:
        for part in listed(content):
            if isinstance(part, str):
                self.text.append(part)
            elif is_text_part(part):
                self.text.append(part["text"])
                if len(part) > 2:
                    self.note_others(part, "text")
            elif mapping(part).get("type") in ("thinking", "reasoning"):
                self.add_reasoning(part, part.get("thinking") or part.get("reasoning") or part.get("text"))
            else:
                self.add_other(part)

    def add_other(self, part: Any) -> None:
        """Keep a part as an extra, and report it as unread unless it is known to be free of calls."""
        self.extras.append(part)
        if not is_inert(part):
            self.unread.append(named("a part", part))

    def note_others(self, fields: dict[str, Any], *read: str) -> None:
        """Keep the keys that were not read, to be searched for calls once the message's own calls are known."""
        if others := {key: value for key, value in fields.items() if value and key not in read}:
            self.beside.append(others)

    def add_reasoning(self, part: Any, content: Any) -> None:
        """Add `content`, or else the whole part, as reasoning.

        Even what is not plain text goes here and not among the extras, since more people may see the extras.
        """
        for piece in listed(part if content is None else content):
            self.reasoning.append(piece["text"] if is_text_part(piece) else text_or_json(piece))

    def result_text(self, content: Any) -> str:
        """A result's text parts joined, or else its JSON. The parts beside the text become extras."""
        if isinstance(content, list) and any(map(is_text_part, content)):
            self.extras.extend(part for part in content if not is_text_part(part))
            return "".join(part["text"] for part in content if is_text_part(part))
        return text_or_json(content)

    def message(self, role: Role) -> Message:
        if self.results and not self.text and not self.calls:
            role = "tool"
        text, reasoning = "\n".join(self.text), "\n\n".join(self.reasoning)
        calls, results = tuple(self.calls), tuple(self.results)
        message = Message(role, text, reasoning, calls, results, tuple(self.extras), tuple(self.unread))
        for others in self.beside:
            message.unread += unread_keys(others, (), (message,))
        if text.startswith("[{") and may_hold_a_call(text):
            message.unread += ("content that was saved as JSON text",)
        return message
