"""Cut a value out of JSON text, exactly as it is written there."""

import json
import re
from typing import Any

_PUNCTUATION = re.compile(r"[ \t\n\r]*[:,]?[ \t\n\r]*")
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)  # Numbers are only skipped, so none is too long.


def member(text: str, *path: str) -> str | None:
    """The text of the value at `path`, if there is one. `text` must be valid. Of two equal keys the last counts."""
    if not path:
        return text
    if not (text := text.strip()).startswith("{"):
        return None
    found, at = None, len(text) - len(text[1:].lstrip())
    while text[at] != "}":
        key, _, start = _value_at(text, at)
        _, end, at = _value_at(text, start)
        found = text[start:end] if key == path[0] else found
    return found and member(found, *path[1:])


def _value_at(text: str, start: int) -> tuple[Any, int, int]:
    """The value, where it ends, and where the next thing begins."""
    value, end = _DECODER.raw_decode(text, start)
    gap = _PUNCTUATION.match(text, end)
    return value, end, gap.end() if gap else end
