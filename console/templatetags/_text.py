"""Untrusted text as HTML."""

import re

from django.utils.html import escape
from django.utils.safestring import SafeString

_BEYOND_PLAIN = re.compile(r"[^\t\n\x20-\x7e]")
# Python calls these printable, yet they draw nothing: fillers, joiners, the blank braille cell, variation selectors.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\U000e0100-\U000e01ef]")
_REORDERING = re.compile("[\u202a-\u202e\u2066-\u2069]")


def is_invisible(character: str) -> bool:
    return not character.isprintable() or bool(_BLANK.match(character))


def marked(text: str) -> SafeString:
    """Escape text, and show the number of each character that cannot be seen or that reorders others."""

    def mark(found: re.Match[str]) -> str:
        return f'<span class="unseen">U+{ord(found[0]):04X}</span>' if is_invisible(found[0]) else found[0]

    return SafeString(_BEYOND_PLAIN.sub(mark, escape(text.replace("\r\n", "\n"))))


def marked_plainly(text: str) -> str:
    """Mark the same characters as `marked` where there is no HTML, as in a spreadsheet."""

    def mark(found: re.Match[str]) -> str:
        if found[0] == "\r" or not is_invisible(found[0]):
            return found[0]
        return _number(found)

    return _BEYOND_PLAIN.sub(mark, text)


def directions_marked(text: str) -> str:
    """Only what reorders the text is marked, so that an emoji in a title keeps its joiners."""
    return _REORDERING.sub(_number, text)


def _number(found: re.Match[str]) -> str:
    return f"[U+{ord(found[0]):04X}]"


def spelled_out(json_text: str) -> str:
    """Return the same JSON value, with each invisible character written as an escape."""

    def spell(found: re.Match[str]) -> str:
        if found[0] == "\r" or not is_invisible(found[0]):
            return found[0]
        return "\\u" + found[0].encode("utf-16-be", "surrogatepass").hex(" ", 2).replace(" ", "\\u")

    return _BEYOND_PLAIN.sub(spell, json_text)
