"""JSON text as a foldable tree. Numbers keep their spelling, and a key given twice is shown twice."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django.utils.html import escape
from django.utils.safestring import SafeString

from console.templatetags._text import marked, spelled_out
from loops.core.jsontext import escape_unstorable

# Past any of these the text is shown whole but flat: a browser would crawl under the tree.
LONGEST = 200_000
DEEPEST = 24
MOST_VALUES = 3000
_GLIMPSE = 100
_OPEN_UP_TO = 12  # Entries in a branch that starts unfolded.

Notes = Mapping[tuple[str, ...], SafeString]


class _Number(str):
    """A JSON number, as it was spelled."""


class _Pairs(list[tuple[str, Any]]):
    """A JSON object, as pairs, so that a key that is given twice is kept twice."""


class _TooMuch(Exception):
    """The value is too large to show as a tree."""


def render(
    text: str, *, exact: bool = False, depth: int = 2, unwrap: bool = False, notes: Notes | None = None
) -> SafeString:
    """Render JSON text as a tree, or as flat text if it is too large or is not JSON.

    `exact` is for what is being approved: nothing is folded, and no character is invisible. `unwrap` starts the tree at
    a successful result's data. The raw view is always the whole text. `notes` holds HTML to put beside the values at
    some paths.
    """
    raw = f'<pre class="json-text">{escape(spelled_out(text) if exact else escape_unstorable(text))}</pre>'
    copy = '<button type="button" class="json-copy needs-script" data-copy>Copy</button>'
    try:
        if len(text) > LONGEST:
            raise _TooMuch
        value = json.loads(
            text, object_pairs_hook=_Pairs, parse_int=_Number, parse_float=_Number, parse_constant=_Number
        )
        if unwrap and isinstance(value, _Pairs) and [key for key, _ in value] == ["ok", "data"] and value[0][1] is True:
            value = value[1][1]
        tree = _Tree(exact, depth, notes or {}).root(value)
    except (ValueError, RecursionError, _TooMuch):
        return SafeString(f'<div class="json flat">{raw}{copy if text else ""}</div>')
    fold = f'<details class="json-raw"><summary>Raw</summary>{raw}</details>'
    return SafeString(f'<div class="json"><div class="json-tree">{tree}</div>{fold}{copy}</div>')


def _glimpse(branch: list[Any]) -> str:
    """The first few values in a folded branch, to tell it from its siblings."""

    def leaves(value: Any, depth: int) -> Iterator[str]:
        if isinstance(value, str):
            yield value[:_GLIMPSE]
        elif isinstance(value, list) and depth:
            for item in value[:4]:
                yield from leaves(item[1] if isinstance(value, _Pairs) else item, depth - 1)

    return ", ".join(islice(leaves(branch, 3), 4))[:_GLIMPSE]


@dataclass
class _Tree:
    exact: bool
    open_depth: int
    notes: Notes
    values: int = 0

    def root(self, value: Any) -> str:
        return self._entries(value, ()) if isinstance(value, list) and value else self._leaf(value)

    def _entries(self, branch: list[Any], path: tuple[str, ...]) -> str:
        self.values += len(branch)
        if len(path) >= DEEPEST or self.values > MOST_VALUES:
            raise _TooMuch
        pairs = branch if isinstance(branch, _Pairs) else enumerate(branch)
        entries = "".join(self._entry((*path, str(key)), value) for key, value in pairs)
        return f'<div class="json-branch">{entries}</div>'

    def _entry(self, path: tuple[str, ...], value: Any) -> str:
        name = f'<span class="json-key">{self._text(path[-1])}</span> '
        if not (isinstance(value, list) and value):
            leaf = self._leaf(value)
            if path in self.notes:
                leaf = f'<span class="json-noted">{leaf}{self.notes[path]}</span>'
            return f'<div class="json-pair">{name}{leaf}</div>'
        size = f"{{{len(value)}}}" if isinstance(value, _Pairs) else f"[{len(value)}]"
        unfolded = self.exact or (len(path) < self.open_depth and len(value) <= _OPEN_UP_TO)
        glimpse = "" if unfolded else f' <bdi class="json-glimpse">{self._text(_glimpse(value))}</bdi>'
        summary = f'<summary>{name}<span class="json-size">{size}</span>{glimpse}</summary>'
        opening = "<details open>" if unfolded else "<details>"
        return f"{opening}{summary}{self._entries(value, path)}</details>"

    def _leaf(self, value: Any) -> str:
        if isinstance(value, list):
            return f'<span class="json-size">{"{}" if isinstance(value, _Pairs) else "[]"}</span>'
        if type(value) is str:
            return f'<span class="json-string">"<bdi>{self._text(value)}</bdi>"</span>'
        return f'<span class="json-literal">{value if isinstance(value, _Number) else json.dumps(value)}</span>'

    def _text(self, text: str) -> str:
        return marked(text) if self.exact else escape(escape_unstorable(text))
