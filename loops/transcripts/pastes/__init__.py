"""What people paste: whatever their terminal, debugger or browser showed. Nothing in it is ever evaluated.

`scanning` finds the bracketed values among a log's other words, `literals` parses each, and `gathering` decides which
of them are the conversation. This file first takes off what wraps those values: colours, the margins of lines,
Markdown fences, quoted strings, curl commands and event streams.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from loops.transcripts import streams
from loops.transcripts.pastes import curl, literals
from loops.transcripts.pastes.gathering import Paste, gather
from loops.transcripts.pastes.scanning import OF_A_TRANSCRIPT, Found, scan
from loops.transcripts.records import is_log_line, is_request
from loops.transcripts.source import UnreadableError

__all__ = ["MAX_BYTES", "Paste", "read"]

MAX_BYTES = 5_000_000
_MOST_NESTING = 3  # Strings within strings are opened to this depth.
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FENCE = re.compile(r"^[ \t]*(?:```+|~~~+)[\w+-]*[ \t]*(?=$|[\[{])|```[ \t]*$", re.MULTILINE)
_NO_BREAK_LAYOUT = re.compile(r"""^ *+\xa0|["'][:,] ?\xa0[\xa0 ]*+["'\[{]""", re.MULTILINE)
_STREAM_LINE = r"(?:data|event|id|retry|):[^\n]*+"
_WRAPPED = re.compile(
    rf"^(?P<curl>[ \t]*(?:[^\s$%#>]{{0,200}}+ ?[$%#>] )?curl(?:\.exe)?\s)"
    rf"|^(?P<stream>(?=data: ?[{{\[]|event: ?\w){_STREAM_LINE}(?:\n++{_STREAM_LINE})*+)",
    re.MULTILINE,
)
# What stands at the start of each line of a copy, and is no part of it.
_MARGINS = (
    re.compile(r"^(?:> ?)+(?!>)", re.MULTILINE),  # A quoted reply, or a shell's second prompt.
    re.compile(r"^[\w.-]++ ++\| ?", re.MULTILINE),  # Docker Compose.
    re.compile(r"^\[?\d{4}-\d\d-\d\d[T ][\d:.,+Z-]++\]? ", re.MULTILINE),  # A log's time.
    re.compile(r"^(?: *+│)++|│$", re.MULTILINE),  # Rich's boxes and indent guides.
)
_LINE_NUMBER = re.compile(r" *+\d++(?:[ \t:|│]|$)")
# Python's `...` is a margin only straight after a prompt. Anywhere else it says that something was left out.
_TYPED_LINES = re.compile(r"^(?:>>> |In \[\d++\]: )[^\n]*+(?:\n *+\.\.\.:? [^\n]*+)++", re.MULTILINE)
_SECOND_PROMPT = re.compile(r"\n *+\.\.\.:? ")


def read(text: str) -> Paste:
    text = _COLOURS.sub("", text)
    # A web page or a chat turns spaces into no-break ones. If it did so to the layout, it did so inside strings too.
    if _NO_BREAK_LAYOUT.search(text):
        text = text.replace("\xa0", " ")
    try:
        return gather(list(_found(text, 1, depth=0)))
    except UnreadableError:
        # Margins are taken off only now, since in a string of several lines what looks like one is part of the text.
        bare = _without_margins(text)
        if bare != text:
            with suppress(UnreadableError):
                paste = gather(list(_found(bare, 1, depth=0)))
                if paste.values:
                    paste.taken_as += ", without the margin of its lines"
                    return paste
        raise


def _without_margins(text: str) -> str:
    text = _TYPED_LINES.sub(lambda typed: _SECOND_PROMPT.sub("\n", typed[0]), text)
    for margin in _MARGINS:
        text = margin.sub("", text)
    lines = text.strip("\n").split("\n")
    numbers = [_LINE_NUMBER.match(line) for line in lines]
    if len(lines) > 1 and all(numbers):
        return "\n".join(number.string[number.end() :] for number in numbers if number)
    return text


def _found(text: str, line: int, depth: int) -> Iterator[Found]:
    """Everything in a text that starts on `line`, with its fences and quotes taken off."""
    pieces = _FENCE.split(text)
    for piece in pieces:
        inner = literals.unquoted(piece.strip()) if depth < _MOST_NESTING else None
        found = _unwrapped(piece, line) if inner is None else _found(inner, line, depth + 1)
        for each in found:
            if inner is not None:
                each.wrappers += ("inside a string",)
            if len(pieces) > 1:
                each.wrappers += ("in a Markdown fence",)
            yield from _inside(each, depth)
        line += piece.count("\n")


def _inside(found: Found, depth: int) -> Iterator[Found]:
    """The value itself, or what it wraps if it is a quoted string or a logger's line."""
    is_line = is_log_line(found.value) and not is_request(found.value)
    if depth >= _MOST_NESTING or not (is_line or isinstance(found.value, str)):
        yield found
        return
    wrappers = (*found.wrappers, "in a log's JSON lines" if is_line else "inside a string")
    fields = found.value.values() if is_line else [found.value]
    for field in fields:
        if not isinstance(field, str):
            yield Found(field, found.kind, found.line, among_words=True, wrappers=wrappers)
        elif not is_line or OF_A_TRANSCRIPT.search(field):
            for each in _found(field, found.line, depth + 1):
                each.wrappers += wrappers
                each.among_words |= found.among_words
                yield each


def _unwrapped(text: str, line: int) -> Iterator[Found]:
    """The values of each curl command and event stream, in order with what scanning finds between them."""
    done = at = 0
    while found := _WRAPPED.search(text, at):
        start, at = found.span()
        values = []
        if found["stream"]:
            values = [Found(event, streams.EVENTS) for event in streams.events_in(found["stream"])]
        else:
            at = curl.end_of(text, start)
            with suppress(UnreadableError):  # Then the text itself is scanned.
                values = curl.bodies(text[start:at])
        if values:
            yield from scan(text[done:start], line)
            line += text.count("\n", done, start)
            for each in values:
                each.line = line
                yield each
            line += text.count("\n", start, at)
            done = at
    yield from scan(text[done:], line)
