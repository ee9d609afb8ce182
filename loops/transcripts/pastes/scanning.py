"""Find the bracketed values in a text, among a log's prefixes, a prompt, or somebody's question."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from loops.transcripts.pastes import literals
from loops.transcripts.pastes.tokens import COMMENT, STRING, Damage, OnlyCode
from loops.transcripts.source import MAX_DEPTH, TOO_DEEP, UnreadableError

# `[INFO]` and `(see below)` open nothing.
_OPENING = re.compile(
    r"""\{|\[(?=\n|\s*+(?:[\[{"'…]|\(["'](?:system|user|human)|\.\.\.|//|/\*"""
    r"""|[A-Za-z_][\w.]*+(?:\(| \{)))"""
    r"|(?<![\w.])(?:[A-Z]\w*Message(?:Chunk)?(?: \{|\()|[A-Za-z_][\w.]*+\((?=\s*+\w++\s*+=))"
    r"""|(?P<quoted>(?<!\w)b'(?=[\[{]|data:)|"(?=[\[{]++(?:\\n| )*+\{?(?:\\n| )*+\\"))"""
)
_INSIDE = re.compile(rf"{STRING}|{COMMENT}|(?P<open>[\[{{(])|(?P<close>[\]}})])", re.DOTALL)
_STRING = re.compile(STRING, re.DOTALL)
_NEXT_FIELD = re.compile(rf"{STRING}|(?P<open>[\[{{(])|(?P<close>[\]}})])|(?P<gap>(?<![,\s]) (?=\w++=))", re.DOTALL)
_LABEL = re.compile(r"""(\w+)["']?\s{0,4}(?::[\w\[\], .]{1,60})?[=:]\s{0,40}$""")
_KEY_FIRST = re.compile(r"""\s*+["']?\w++["']?\s*+([:=])""")
OF_A_TRANSCRIPT = re.compile(
    r"""\b(?:role|messages|contents|tool_calls?|tool_call_id|call_id|choices)\\*["']?\s*[:=]|Message\b"""
)
_LOOSE_MEMBER = re.compile(r"""["'“”](?:role|content|tool_calls|tool_call_id|call_id|arguments)["'“”]\s*:""")
_ELLIPSIS_LINE = re.compile(r"(?:^|,)[ \t]*(\.\.\.|…)[ \t]*(?:,|$)", re.MULTILINE)


@dataclass(slots=True)
class Found:
    """One thing in a paste: a value, a value that is damaged, or the words between values."""

    value: Any
    kind: str  # How it was written: "a printed Python value".
    line: int = 0
    label: str = ""  # The name that it was assigned to or printed under.
    address: str = ""  # Where it was sent.
    among_words: bool = False
    wrappers: tuple[str, ...] = ()
    damage: UnreadableError | None = None  # Then there is no value.
    is_code: bool = False  # Its only damage is that it names its messages, as a line of a traceback does.
    words: str = ""  # In place of a value: text between values, which is left out.


def scan(text: str, line: int) -> Iterator[Found]:
    """Each value of a text that starts on `line`, and the words between them."""
    if whole := _fragment(text):
        whole.line = line
        yield whole
        return
    names: dict[str, Any] = {}
    places = _Places(text, line)
    at = 0
    among_words = False
    while True:
        opening = _OPENING.search(text, at)
        before = text[at : opening.start() if opening else None]
        if damage := _damage_between(before, is_first=at == 0):
            yield Found(None, "", damage=UnreadableError(str(damage), places.advance(at + damage.at)))
        if any(character.isalpha() for character in before):
            among_words = True
            places.advance(at + len(before) - len(before.lstrip()))
            yield Found(None, "", places.line, words=before)
        if opening is None:
            return
        start = opening.start()
        quoted = _STRING.match(text, start) if opening["quoted"] else None
        at = quoted.end() if quoted else _end(text, start)
        labelled = _LABEL.search(before[-120:])
        label = labelled[1] if labelled else ""
        try:
            value, kind = (_unquoted(quoted[0]), "") if quoted else literals.parse(text[start:at], names)
        except Damage as damage:
            if OF_A_TRANSCRIPT.search(text, start, at) or (start == 0 and not text[at:].strip()):
                error = UnreadableError(str(damage), places.advance(start + damage.at))
                is_code = isinstance(damage, OnlyCode)
                yield Found(None, "", places.line, among_words=among_words, damage=error, is_code=is_code)
            else:
                places.advance(start)
                yield Found(None, "", places.line, words=text[start:at])
            continue
        names[label] = value
        places.advance(start)
        yield Found(value, kind, places.line, label, among_words=among_words)


def _unquoted(text: str) -> str:
    inner = literals.unquoted(text)
    if inner is None:
        raise Damage("the string that holds it is cut short, or its escapes are broken")
    return inner


def _fragment(text: str) -> Found | None:
    """The members of an object without its braces, or the keyword arguments of a call without the call."""
    key = _KEY_FIRST.match(text)
    if key is None:
        return None
    inside = text.strip()
    if text.count("}") > text.count("{"):
        inside = inside.removesuffix("}")
    whole = f"{{{inside}\n}}" if key[1] == ":" else f"dict({_with_commas(inside)}\n)"
    if _end(whole, 0) != len(whole):
        return None
    try:
        value, kind = literals.parse(whole, {})
    except Damage:
        return None
    # A key that comes again belongs to another object, which the scan will find or name as damage.
    if len(value) != len(value.items()):
        return None
    if len(value) <= 1 and value.keys().isdisjoint(("messages", "tool_calls")):
        return None
    if value.get("tool_calls") and value.keys().isdisjoint(("role", "type", "messages")):
        role_key = "type" if "additional_kwargs" in value else "role"
        value = {role_key: "assistant", **value}
    return Found(value, kind, wrappers=("without its outer brackets",))


def _with_commas(fields: str) -> str:
    """Put commas between a Pydantic model's fields, which `print` separates by spaces alone."""
    depth = 0

    def mended(token: re.Match[str]) -> str:
        nonlocal depth
        if token.lastgroup == "open":
            depth += 1
        elif token.lastgroup == "close":
            depth -= 1
        return "," if token.lastgroup == "gap" and not depth else token[0]

    return _NEXT_FIELD.sub(mended, fields)


def _end(text: str, start: int) -> int:
    """Where the value that opens here closes, or else the end of the text."""
    depth = 0
    for token in _INSIDE.finditer(text, start):
        if token.lastgroup == "open":
            depth += 1
            if depth > MAX_DEPTH:
                raise UnreadableError(TOO_DEEP)
        elif token.lastgroup == "close":
            depth -= 1
            if depth == 0:
                return token.end()
    return len(text)


def _damage_between(words: str, is_first: bool) -> Damage | None:
    if found := _LOOSE_MEMBER.search(words):
        cause = "its start is cut off" if is_first else "its brackets or quotes do not match"
        return Damage(f"part of a message stands outside any brackets, so {cause}", found.start())
    if any(character.isalpha() for character in words):
        return None
    if found := _ELLIPSIS_LINE.search(words):
        return Damage(literals.LEFT_OUT.format(found[1]), found.start(1))
    return None


class _Places:
    """Turns offsets into lines and columns. It only moves forwards, so each part of the text is counted once."""

    def __init__(self, text: str, line: int) -> None:
        self.text = text
        self.line = line
        self.at = 0
        self.line_start = 0

    def advance(self, at: int) -> str:
        """Move to an offset, and return words for its place."""
        at = max(at, self.at)
        self.line += self.text.count("\n", self.at, at)
        last_break = self.text.rfind("\n", self.at, at)
        if last_break >= 0:
            self.line_start = last_break + 1
        self.at = at
        return f"line {self.line}, column {at - self.line_start + 1}"
