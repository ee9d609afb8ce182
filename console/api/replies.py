"""Writing the API's answers.

An answer is not validated against its schema on the way out, because that would round numbers and refuse odd text.
"""

from typing import Any

from django.http import HttpResponse

from loops.core import jsontext


def reply(document: dict[str, Any], status: int = 200) -> HttpResponse:
    return HttpResponse(jsontext.dumps(document), status=status, content_type="application/json")
