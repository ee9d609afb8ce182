"""What the readers share. A file can hold any type anywhere, so every value is checked as it is taken."""

from typing import Any

from loops.core import jsontext
from loops.transcripts.transcript import Call, Message, Result, Role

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


def string(value: Any) -> str:
    return value if isinstance(value, str) else ""


def mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def listed(value: Any) -> list[Any]:
    """A list as it is, nothing for null, and any other value as a list of one."""
    if isinstance(value, list):
        return value
    return [] if value is None else [value]


def text_or_json(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def argument_text(value: Any) -> str:
    """Arguments in a format that gives them as text, though some servers send an object."""
    return "" if value is None else text_or_json(value)


def is_text_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in _TEXT_TYPES and isinstance(part.get("text"), str)


class Parts:
    """Gathers the pieces of one message."""

    __slots__ = ("calls", "extras", "reasoning", "results", "text")

    def __init__(self) -> None:
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self.calls: list[Call] = []
        self.results: list[Result] = []
        self.extras: list[Any] = []

    def add_content(self, content: Any) -> None:
        for part in listed(content):
            if isinstance(part, str):
                self.text.append(part)
            elif is_text_part(part):
                self.text.append(part["text"])
            elif mapping(part).get("type") in ("thinking", "reasoning"):
                self.add_reasoning(part, part.get("thinking") or part.get("reasoning") or part.get("text"))
            else:
                self.extras.append(part)

    def add_reasoning(self, part: Any, content: Any) -> None:
        """Keep reasoning out of the extras, which more people may see, even when it is not plain text."""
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
        return Message(role, text, reasoning, tuple(self.calls), tuple(self.results), tuple(self.extras))
