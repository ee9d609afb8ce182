"""The task page's own tags. They read `task`, and the ids of the `revealed` tasks, from the page's context."""

import re
from contextlib import suppress
from html import unescape

from django import template
from django.template.defaultfilters import filesizeformat
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

from console.pages.tasks.stop_reasons import Explanation, explain
from console.templatetags import _markdown, _tree, ui
from loops.core.jsontext import byte_size
from loops.core.masking import HIDDEN
from loops.core.vocabulary import Status
from loops.models import Task

register = template.Library()

LONGEST_PROSE = 8000
LONGEST_MARKDOWN = 50_000
LONGEST_JSON = 3000
_GLIMPSE = 240


@register.filter
def raised(trace: str) -> str:
    """The line of a traceback that names its last exception."""
    after_frames = trace.rpartition('\n  File "')[2].splitlines()[1:]
    return ui.text(next((line[:_GLIMPSE] for line in after_frames if not line.startswith(" ")), ""))


@register.filter
def has_hidden(text: str) -> bool:
    return HIDDEN in text


@register.filter
def status_badge(task: Task, shown_status: str = "") -> SafeString:
    stopped = task.status == Status.STOPPED
    return ui.badge(shown_status or task.status, f"Stopped: {task.stop_reason.replace('_', ' ')}" if stopped else "")


@register.filter
def explanation(stop_reason: str, detail: str = "") -> Explanation | None:
    return explain(stop_reason, detail)


@register.simple_tag(takes_context=True)
def prose(context: template.Context, text: str | None, kind: str, key: int) -> str:
    """Show a text. Of a long one, show the start and load the rest on demand."""
    shown = text or ""
    if len(shown) <= LONGEST_PROSE:
        return format_html('<div class="prose">{}</div>', ui.text(shown)) if shown else ""
    return _long(context, shown, shown[: 4 * _GLIMPSE], kind, key)


@register.filter
def markdown(pieces: list[tuple[str, bool]]) -> SafeString:
    """A checked answer. One that is very long, or very costly to format, stays as it was written."""
    if sum(len(text) for text, _ in pieces) <= LONGEST_MARKDOWN:
        with suppress(_markdown.TooCostly):
            return format_html('<div class="markdown">{}</div>', _markdown.render(pieces))
    marked = '<mark title="In no result or message">{}</mark>'
    literal = (format_html(marked if unsupported else "{}", ui.text(text)) for text, unsupported in pieces)
    return format_html('<div class="prose">{}</div>', SafeString("".join(literal)))


@register.simple_tag(takes_context=True)
def answer(context: template.Context, text: str | None, key: int) -> str:
    """An answer that is not checked yet."""
    shown = text or ""
    return markdown([(shown, False)]) if len(shown) <= LONGEST_PROSE else prose(context, text, "text", key)


@register.simple_tag(takes_context=True)
def data(context: template.Context, text: str | None, kind: str, key: int) -> str:
    """JSON. A long value is loaded on demand."""
    if not text:
        return ""
    if len(text) <= LONGEST_JSON:
        return _tree.render(text, unwrap=kind == "result")
    return _long(context, text, text[:_GLIMPSE], kind, key, "mono")


@register.simple_tag(takes_context=True)
def on_demand(context: template.Context, url: str) -> SafeString:
    """The attributes of a <details> that loads its `.on-demand` child when it is first opened."""
    how = 'hx-trigger="toggle once" hx-target="find .on-demand" hx-swap="innerHTML"'
    if context["task"].pk in (context.get("revealed") or ()):
        return format_html("""hx-post="{}" hx-headers='{{"X-CSRFToken": "{}"}}' """ + how, url, context["csrf_token"])
    return format_html('hx-get="{}" ' + how, url)


def _long(context: template.Context, text: str, glimpse: str, kind: str, key: int, style: str = "") -> SafeString:
    url = reverse("task_value", args=[context["task"].pk, kind, key])
    return format_html(
        '<div class="long"><div class="glimpse prose {}">{}</div>'
        '<details class="fold" {}><summary>Show all {}</summary>'
        '<div class="on-demand" id="{}-{}-whole" data-keep><a href="{}">Open it</a></div></details></div>',
        style,
        f"{ui.text(glimpse)}…" if glimpse else "",
        on_demand(context, url),
        filesizeformat(byte_size(text)),
        kind,
        key,
        url,
    )


@register.filter
def web_page_gist(error: str) -> str:
    """Shorten an error that holds a web page, as a failing gateway sends, to our own words and the page's title.

    Returns an empty string for any other error.
    """
    start = re.search(r"<(!doctype html|html|head|body|title|h1)\b", error, re.IGNORECASE)
    if start is None:
        return ""
    title = re.search(r"<(?:title|h1)\b[^<>]*>([^<]+)", error, re.IGNORECASE)
    named = f": {' '.join(unescape(title[1]).split())}" if title else ""
    return f"{error[: start.start()].strip()} The answer was a web page{named}".strip()
