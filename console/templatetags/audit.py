"""`{% load audit %}`, for the auditor's pages."""

import json
import re

from django import template
from django.urls import reverse
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString

from console.templatetags.ui import text
from loops.models.lookups import ID

register = template.Library()
_NAMED = re.compile(rf"{ID.pattern}|\b[Ee]ntry (?P<number>[0-9]{{1,15}})\b")


@register.filter
def logged(value: object) -> str:
    """One of an entry's facts, with a list of names as plain words."""
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        value = ", ".join(value)
    if value is None or value == "":
        return "—"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


@register.filter
def with_links(problem: str) -> SafeString:
    """What verification found, with a link on each record and entry that it names."""

    def link(named: re.Match[str]) -> str:
        if number := named["number"]:
            url = reverse("audit_log", query={"before": int(number) + 1}, fragment=f"entry-{number}")
        elif named[0].startswith("op_") and "is missing" not in problem:
            url = reverse("receipt", args=[named[0]])
        else:
            url = reverse("audit_log", query={"task": named[0]})
        return format_html('<a href="{}">{}</a>', url, named[0])

    return SafeString(_NAMED.sub(link, escape(text(problem))))
