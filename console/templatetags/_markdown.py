"""A model's answer as Markdown. It can bring no HTML and no image, and no link hides where it leads."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote, urlsplit

from django.utils.html import escape, format_html
from django.utils.safestring import SafeString

from loops.core.jsontext import escape_unstorable

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

# Two of Unicode's noncharacters carry a mark through the parser.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
_NO_MARKS = str.maketrans("", "", _OPEN + _CLOSE)
_MARKED = re.compile(f"{_OPEN}([^<{_CLOSE}]*)")
_LINKABLE = re.compile(r"https?://[\w.-]+(:\d+)?([/?#]|$)|mailto:(?!/)", re.ASCII | re.IGNORECASE)
# Prose takes a tenth of a step for each character, and a table of single digits two.
_STEPS_A_CHARACTER, _STEPS_FOR_ANY_TEXT = 3, 500
_DEEPEST = 90  # The parser silently drops what lies below 100 levels.


class TooCostly(Exception):
    """The text would take the parser far longer than its length warrants, or nests deeper than it reads."""


def render(pieces: Iterable[tuple[str, bool]]) -> SafeString:
    """Render the pieces as one text, marking as unsupported those that are paired with True. Raises TooCostly."""
    plain = ((escape_unstorable(text).translate(_NO_MARKS), marked) for text, marked in pieces)
    source = "".join(f"{_OPEN}{text}{_CLOSE}" if marked else text for text, marked in plain)
    html = _parser().render(source, {"steps_left": _STEPS_FOR_ANY_TEXT + _STEPS_A_CHARACTER * len(source)})
    return SafeString(_MARKED.sub(r'<mark title="In no result or message">\1</mark>', html).translate(_NO_MARKS))


def _count_step(state: Any, *_: Any) -> bool:
    """Count the parser's work, and raise TooCostly past its budget.

    This is a rule that matches nothing, and that the parser tries first at each line, row and piece of markup. The
    tokens made so far count too, because a few characters can stand for much work: one character under a header of 250
    columns makes 250 cells.
    """
    state.env["steps_left"] -= 1
    if len(state.tokens) > state.env["steps_left"] or state.level >= _DEEPEST:
        raise TooCostly
    return False


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    # An entity could spell out a masked value, and a reference's definition would vanish from the page.
    parser = MarkdownIt("js-default", {"html": False, "breaks": True}).disable(["image", "entity", "reference"])
    ends_a_block = ["paragraph", "blockquote", "list"]  # Such rules are also tried at each line inside one.
    parser.block.ruler.before("table", "count", _count_step, {"alt": ends_a_block})
    parser.inline.ruler.before("text", "count", _count_step)
    parser.validateLink = lambda url: bool(_LINKABLE.match(_unmarked(url)))  # type: ignore[method-assign]
    fixed = {
        "heading_open": '<p class="heading">',  # The page's own headings stay its outline.
        "heading_close": "</p>\n",
        "th_open": "<th>",  # Without its alignment: the page allows no inline style.
        "td_open": "<td>",
    }
    for name, html in fixed.items():
        parser.add_render_rule(name, lambda *_, html=html: html)
    for name, rule in {"fence": _code, "link_open": _link_open, "link_close": _link_close}.items():
        parser.add_render_rule(name, rule)
    return parser


def _code(_: Any, tokens: Sequence["Token"], at: int, *__: Any) -> str:
    return f"<pre><code>{escape(tokens[at].content)}</code></pre>\n"


def _link_open(_: Any, tokens: Sequence["Token"], at: int, *__: Any) -> str:
    return format_html('<a href="{}" rel="noreferrer nofollow">', _unmarked(str(tokens[at].attrs["href"])))


def _link_close(_: Any, tokens: Sequence["Token"], at: int, *__: Any) -> str:
    """End a link, and show its host after it unless the link's text is already its address."""
    opening = next(tokens[back] for back in range(at, -1, -1) if tokens[back].type == "link_open")
    if opening.markup == "autolink":
        return "</a>"
    address = urlsplit(_unmarked(str(opening.attrs["href"])))
    return format_html('</a> <span class="muted">({})</span>', address.netloc or unquote(address.path))


def _unmarked(url: str) -> str:
    return re.sub("%EF%B7%9[01]", "", url)
