"""What a provider's error means for the task: stop, or try again."""

import re
import time
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from loops.core import jsontext
from loops.core.completion import Failure
from loops.core.vocabulary import StopReason
from loops.providers.chat import first_choice
from loops.providers.shapes import Json, Unreadable, as_dict, as_text, decode

_MAX_RETRY_AFTER = 86400.0
_STOPS = {401: StopReason.PROVIDER_AUTH, 402: StopReason.PROVIDER_BALANCE, 403: StopReason.PROVIDER_AUTH}


def from_status(status: int, body: bytes) -> Failure:
    if 300 <= status < 400:
        words = f"The server redirects the request (HTTP {status}), and redirects are not followed. Check base_url."
        return Failure(words, StopReason.PROVIDER_REJECTED)
    try:
        reply = unwrapped(decode(body))
    except Unreadable:
        reply = {}
    error = reply.get("error") or reply
    words = _words(error) if error else body.strip().decode(errors="replace")
    return _classified(status, error, words or f"HTTP {status}")


def inside(reply: Json) -> Failure | None:
    """The error in a 200's body, or in one event of a stream, if there is one."""
    labelled = "error" in (reply.get("type"), reply.get("object"))
    error = reply.get("error") or first_choice(reply).get("error") or (reply if labelled else None)
    if not error:
        return None
    codes = (str(as_dict(error).get(name)) for name in ("code", "status_code", "status"))
    status = next((int(code) for code in codes if re.fullmatch("[45][0-9][0-9]", code)), 500)
    return _classified(status, error, _words(error))


def unwrapped(reply: Any) -> Json:
    """Gemini wraps its errors in a list."""
    return as_dict(reply[0] if isinstance(reply, list) and reply else reply)


def retry_after(header: str) -> float | None:
    """Seconds to wait, from a number of seconds or an HTTP date."""
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header):
        return min(float(header), _MAX_RETRY_AFTER)
    try:
        date = parsedate_tz(header)
        return min(max(mktime_tz(date) - time.time(), 0), _MAX_RETRY_AFTER) if date else None
    except (ValueError, OverflowError):
        return None


def _classified(status: int, error: Any, words: str) -> Failure:
    # With `tool_use_failed`, Groq reports the model's bad call as if the request were at fault.
    if status in (408, 429) or not 400 <= status < 500 or as_dict(error).get("code") == "tool_use_failed":
        return Failure(words)
    return Failure(words, _STOPS.get(status, StopReason.PROVIDER_REJECTED))


def _words(error: Any) -> str:
    fields = as_dict(error)
    words = as_text(error) or as_text(fields.get("message")) or as_text(fields.get("detail")) or jsontext.dumps(error)
    upstream = as_text(as_dict(fields.get("metadata")).get("raw"))  # OpenRouter keeps the real cause there.
    return f"{words}: {upstream}" if upstream else words
