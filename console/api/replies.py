"""Answers are written as they are built: a second validation would round numbers and refuse odd text."""

from typing import Any

from django.http import HttpResponse

from loops.core import jsontext


def reply(document: dict[str, Any], status: int = 200) -> HttpResponse:
    return HttpResponse(jsontext.dumps(document), status=status, content_type="application/json")
