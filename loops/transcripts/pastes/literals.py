"""One pasted value, as JSON, JSON5 or Python, or else the name of its damage."""

import json
import re
from contextlib import suppress
from typing import Any

from loops.transcripts import source
from loops.transcripts.pastes import javascript, python
from loops.transcripts.pastes.tokens import COMMENT, STRING, Damage, OnlyCode

LEFT_OUT = "part of it was left out where it says {}; paste it whole"
_ESCAPED = re.compile(r'[\[{\s]++(?:\\n\s*+[\[{]?)*+\\"')
_CSV_CELL = re.compile(r'"[\[{][\[{\s]*+""\w')
_LEFT_OUT = re.compile(
    rf"{STRING}|{COMMENT}|(?P<gap>\[(?:Object|Array|Circular[^\]\n]{{0,9}})\]|<\.\.\.[^>\n]{{0,60}}>|<Max depth>"
    r"|\.\.\.(?: ?\d+ more \w+)?|…|\bArray\(\d++\)(?! \[))",
    re.DOTALL,
)
_COMMENTS_AND_COMMAS = re.compile(
    rf"(?P<string>{STRING})|{COMMENT}|,(?=(?:\s++|//[^\n]*+|#[^\n]*+)*+[\]}}])", re.DOTALL
)
_EATEN_BACKSLASHES = re.compile(r""""\s*+:\s*+"[\[{]++\s*+"(?=[^,}\]\s])""")
_BARE_KEY = re.compile(r"[{,]\s*+(?:role|content|messages|type):")
_ENTITIES = re.compile(r"&(?:quot|#34|#39|#x27);(?:role|messages)&")
_TYPOGRAPHIC_QUOTES = re.compile(r"[\[{,]\s*+[“‘]\w++[”’]\s*+:")


def parse(text: str, names: dict[str, Any]) -> tuple[Any, str]:
    """The value, and words for how it was written. `names` holds what the paste has assigned so far."""
    with suppress(source.NotJSONError):
        return source.decode(text), "JSON"
    for token in _LEFT_OUT.finditer(text):
        if gap := token["gap"]:
            advice = ", as JSON.stringify or json.dumps prints it" if gap not in ("...", "…") else ""
            raise Damage(LEFT_OUT.format(gap) + advice, token.start())
    # Blanks keep every offset. The JSON5 library takes these too, but is far slower.
    plain = _COMMENTS_AND_COMMAS.sub(lambda token: token["string"] or re.sub(r"[^\n]", " ", token[0]), text)
    with suppress(source.NotJSONError):
        return source.decode(plain), "JSON with comments or trailing commas"
    kind = "a printed Python value" if text.startswith(("[", "{")) else "a Python call or object"
    try:
        return python.parse(text, names), kind
    except OnlyCode:
        raise
    except Damage as as_python:
        try:
            return javascript.parse(text), "a JavaScript value"
        except Damage as as_javascript:
            likelier = as_javascript if _BARE_KEY.search(text) else as_python
            raise _usual_damage(plain) or likelier from None


def _usual_damage(text: str) -> Damage | None:
    """Name the damage, if the copy was spoilt in one of the usual ways."""
    if found := _TYPOGRAPHIC_QUOTES.search(text):
        return Damage("an editor has turned its quotes into typographic ones; paste it as plain text", found.start())
    if found := _ENTITIES.search(text):
        return Damage("its quotes have been turned into HTML entities; copy it from its source", found.start())
    if found := _EATEN_BACKSLASHES.search(text):
        cause = "the quotes inside this string have lost their backslashes, as Markdown or a shell's echo eats them"
        return Damage(f"{cause}; copy it from its source", found.end() - 1)
    try:
        json.loads(text, object_pairs_hook=len)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Invalid control"):
            return Damage("a string is broken over two lines, or has lost its closing quote", error.pos)
        if error.pos >= len(text.rstrip()) or error.msg.startswith("Unterminated"):
            return Damage("not valid JSON (it is cut short)", error.pos)
        if error.msg.startswith("Expecting ','") and text[error.pos] in '{"' and text[error.pos - 1].isspace():
            return Damage("a comma is missing", error.pos)
    except (ValueError, RecursionError):
        pass
    return None


def unquoted(text: str) -> str | None:
    """What a quoted string holds, if the whole text is one, or is the inside of one."""
    if _CSV_CELL.match(text) and text.endswith('"'):
        return text[1:-1].replace('""', '"')
    if _ESCAPED.match(text):
        text = f'"{text}"'
    if not text.startswith(('"', "'", "b'", 'b"')) or text[-1] not in "\"'":
        return None
    try:
        value = source.decode(text)
    except source.UnreadableError:
        try:
            value = python.parse(text, {})
        except Damage:
            return None
    return value if isinstance(value, str) else None
