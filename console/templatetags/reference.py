"""Filters for the API reference."""

from django import template
from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

register = template.Library()


@register.filter
def with_code(text: str) -> SafeString:
    """What stands between backticks is code."""
    parts = ([format_html("<code>{}</code>", part) if at % 2 else part] for at, part in enumerate(text.split("`")))
    return format_html_join("", "{}", parts)
