"""What people paste: whatever their terminal, debugger or browser showed. Nothing in it is ever evaluated.

`scanning` finds the bracketed values among a log's other words, `literals` parses each, and `gathering` decides which
of them are the conversation. Here are the wrappers around those: fences, strings, curl commands and event streams.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from loops.transcripts import streams
from loops.transcripts.pastes import curl, literals
from loops.transcripts.pastes.gathering import Paste, gather
from loops.transcripts.pastes.scanning import Found, scan
from loops.transcripts.source import UnreadableError

__all__ = ["MAX_BYTES", "Paste", "read"]

MAX_BYTES = 5_000_000
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_FENCE = re.compile(r"^[ \t]*(?:```+|~~~+)[\w+-]*[ \t]*(?=$|[\[{])|```[ \t]*$", re.MULTILINE)
_STREAM_LINE = r"(?:data|event|id|retry|):[^\n]*+"
_WRAPPED = re.compile(
    rf"^(?P<curl>[ \t]*(?:\$ |> )?curl(?:\.exe)?\s)"
    rf"|^(?P<stream>(?=data: ?[{{\[]|event: ?\w){_STREAM_LINE}(?:\n++{_STREAM_LINE})*+)",
    re.MULTILINE,
)


def read(text: str) -> Paste:
    return gather(list(_found(_COLOURS.sub("", text), 1, depth=0)))


def _found(text: str, line: int, depth: int) -> Iterator[Found]:
    pieces = _FENCE.split(text)
    for piece in pieces:
        inner = literals.unquoted(piece.strip()) if depth < 3 else None
        for each in _unwrapped(piece, line) if inner is None else _found(inner, line, depth + 1):
            each.wrappers += ("inside a string",) * (inner is not None) + ("in a Markdown fence",) * (len(pieces) > 1)
            yield each
        line += piece.count("\n")


def _unwrapped(text: str, line: int) -> Iterator[Found]:
    done = at = 0
    while found := _WRAPPED.search(text, at):
        start, at, values = found.start(), found.end(), []
        if found["stream"]:
            values = [Found(event, "the events of a stream") for event in streams.events_in(found["stream"])]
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
