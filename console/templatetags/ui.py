"""The filters and tags that pages share: `{% load ui %}`."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from django import template
from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.safestring import SafeString

from console.templatetags import _text, _tree
from loops import masks
from loops.core import jsontext
from loops.core.state_names import name_of_state
from loops.models import Operation

register = template.Library()

_TONES = {
    "good": "completed answered succeeded final_answer delivered active intact passed",
    "wait": "awaiting_approval pending warning paused",
    "busy": "running approved dispatched accepted",
    "bad": "stopped failed refused rejected error contradicted",
    "doubt": "needs_reconciliation unknown inconclusive",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


@register.filter
def text(value: Any) -> str:
    """Any stored text. Without this, a lone surrogate in it would break the whole response."""
    return "" if value is None else jsontext.escape_unstorable(str(value))


@register.filter
def visible(value: Any) -> SafeString:
    """Text that is being approved: invisible and direction-changing characters show as their numbers."""
    return _text.marked("" if value is None else str(value))


@register.filter
def title_text(value: Any) -> str:
    """Make a title or a reference safe, also for <title>.

    A character that would reorder it, or the words beside it, is shown as its number.
    """
    return _text.directions_marked(text(value))


@register.filter
def words(value: Any) -> str:
    """awaiting_approval becomes Awaiting approval."""
    return name_of_state(text(value))


@register.simple_tag
def json_tree(value: Any, exact: bool = False, depth: int = 2) -> SafeString:
    """JSON text, or a decoded dict or list. With `exact`, nothing is folded or invisible."""
    return _tree.render(value if isinstance(value, str) else jsontext.dumps(value), exact=exact, depth=depth)


@register.simple_tag
def exact_request(arguments: str, notes: dict[tuple[str, ...], list[Any]] | None) -> SafeString:
    """A write's arguments as an exact tree, with the notes on where its values came from."""
    beside = {
        path: render_to_string("approvals/value_notes.html", {"notes": each}) for path, each in (notes or {}).items()
    }
    return _tree.render(arguments, exact=True, notes=beside)


@register.filter
def badge(state: str, label: str = "") -> SafeString:
    """A status, state or outcome in its colour. Any other word is grey; `"good"|badge:"Verified"` picks a tone."""
    tone = state if state in _TONES else _TONE_OF.get(state, "plain")
    return format_html('<span class="badge {}">{}</span>', tone, text(label) or words(state))


@register.filter
def when(moment: datetime | None, style: str = "minute") -> str:
    """Local time, with UTC on hover. The styles are minute, second, relative ("3 min ago"), elapsed and utc."""
    if not moment:
        return ""
    utc = moment.astimezone(UTC)
    full = f"{utc:%Y-%m-%d %H:%M:%S} UTC"
    shown = full if style in ("second", "utc") else f"{utc:%Y-%m-%d %H:%M} UTC"
    stamp = utc.isoformat(timespec="seconds")
    return format_html('<time datetime="{}" title="{}" data-style="{}">{}</time>', stamp, full, style, shown)


@register.filter
def duration(length: float | timedelta | None) -> str:
    """Seconds, or a timedelta, to the precision that a person wants."""
    if not isinstance(length, int | float | Decimal | timedelta):
        return ""
    seconds = max(0.0, length.total_seconds() if isinstance(length, timedelta) else float(length))
    if seconds < 0.9995:
        return "<1 ms" if 0 < seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 9.95 else f"{seconds:.0f} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.0f} h" if seconds < 48 * 3600 else f"{seconds / 86400:.0f} d"


@register.filter
def money(cost: Decimal | str | None) -> str:
    """A model's cost: cents from a dollar up, and below that enough places for two digits that count."""
    if cost is None or cost == "":
        return ""
    amount = Decimal(cost)
    places = 2 if amount == round(amount, 2) else max(2, 1 - amount.adjusted())
    return f"${amount:,.{places}f}"


@register.inclusion_tag("components/changes.html")
def before_after(changes: dict[str, list[Any]]) -> dict[str, Any]:
    """A preview's changes: label -> [before, after]."""

    def shown(value: Any) -> str:
        if value is None:
            return "—"
        return value if isinstance(value, str) else jsontext.dumps(value)

    # A masked label has one hidden value in place of the pair.
    pairs = {label: pair if isinstance(pair, list) else [pair, pair] for label, pair in changes.items()}
    return {"changes": [(label, shown(before), shown(after)) for label, (before, after) in pairs.items()]}


@register.inclusion_tag("components/hidden_numbers.html")
def hidden_numbers(operation: Operation) -> dict[str, str]:
    """Warn of hidden numbers. A model can hide an amount by giving a sensitive field the same digits."""
    with masks.as_stored():
        arguments = jsontext.loads(operation.exact_request or "{}")
    return {"names": ", ".join(masks.mask_of(operation).numbers_hidden_as_echoes(arguments))}
