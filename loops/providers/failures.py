"""What a provider's error means for the task: stop, or try again, and when."""

import re
import time
from collections.abc import Mapping
from dataclasses import replace
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from loops.core import jsontext
from loops.core.completion import Failure
from loops.core.vocabulary import StopReason
from loops.providers.chat import first_choice
from loops.providers.profiles import ErrorRule, Profile
from loops.providers.shapes import Json, Unreadable, as_dict, as_list, as_text, decode

_MAX_RETRY_AFTER = 86400.0
_NUMBER = r"[0-9]+(\.[0-9]+)?"
_CODE_FIELDS = ("code", "type", "reason", "limit_source", "error_code", "error_type")
_STOPS = {401: StopReason.PROVIDER_AUTH, 402: StopReason.PROVIDER_BALANCE, 403: StopReason.PROVIDER_AUTH}


def from_status(status: int, body: bytes, rules: Profile, wait: float | None) -> Failure:
    """Classify a reply whose HTTP status is not a success. `wait` is the seconds that its headers ask us to wait."""
    if 300 <= status < 400:
        words = f"The server redirects the request (HTTP {status}), and redirects are not followed. Check base_url."
        return Failure(words, StopReason.PROVIDER_REJECTED)
    try:
        reply = unwrapped(decode(body))
    except Unreadable:
        reply = {}
    error = reply.get("error") or reply
    words = _words(error) if error else body.strip().decode(errors="replace")
    return _classified(status, as_dict(error), words or f"HTTP {status}", rules, wait)


def as_advised(failure: Failure, headers: Mapping[str, str]) -> Failure:
    """Apply the header by which Anthropic and OpenAI say whether another attempt can succeed, whatever the status."""
    advice = headers.get("x-should-retry")
    if advice == "true":
        return replace(failure, stop_reason=None)
    if advice == "false" and failure.stop_reason is None:
        return replace(failure, stop_reason=StopReason.PROVIDER_UNAVAILABLE)
    return failure


def inside(reply: Json, rules: Profile) -> Failure | None:
    """Return the error that the body of a successful reply holds, or one event of its stream, if there is one."""
    error = reply.get("error") or first_choice(reply).get("error")
    if not error and "error" in (reply.get("type"), reply.get("object")):
        error = reply
    if not error:
        return None
    return _classified(_status_in(as_dict(error)), as_dict(error), _words(error), rules, None)


def _status_in(error: Json) -> int:
    """Return the HTTP status that an error names. One that names none counts as the server's fault."""
    for name in ("code", "status_code", "status"):
        code = str(error.get(name))
        if re.fullmatch("[45][0-9][0-9]", code):
            return int(code)
    return 500


def unwrapped(reply: Any) -> Json:
    """Return the reply as an object. Gemini wraps its errors in a list, so a list stands for its first item."""
    return as_dict(reply[0] if isinstance(reply, list) and reply else reply)


def wait_asked(headers: Mapping[str, str]) -> float | None:
    """Seconds to wait. OpenAI and Azure give milliseconds beside the rounded standard header."""
    milliseconds = headers.get("retry-after-ms", "")
    if re.fullmatch(_NUMBER, milliseconds):
        return min(float(milliseconds) / 1000, _MAX_RETRY_AFTER)
    return retry_after(headers.get("retry-after", ""))


def retry_after(header: str) -> float | None:
    """Seconds to wait, from a number of seconds or an HTTP date."""
    if re.fullmatch(_NUMBER, header):
        return min(float(header), _MAX_RETRY_AFTER)
    try:
        date = parsedate_tz(header)
        return min(max(mktime_tz(date) - time.time(), 0), _MAX_RETRY_AFTER) if date else None
    except (ValueError, OverflowError):
        return None


def _classified(status: int, error: Json, words: str, rules: Profile, wait: float | None) -> Failure:
    """Decide what an error means: by the first of the profile's rules that fits it, or else by its status."""
    details = list(map(as_dict, as_list(error.get("details"))))
    if wait is None:  # Google puts it in the body, as "37s".
        delays = filter(None, (as_text(detail.get("retryDelay")) for detail in details))
        wait = retry_after(next(delays, "").removesuffix("s"))
    holders = [error, *(as_dict(error.get(name)) for name in ("metadata", "innererror", "details")), *details]
    codes = {as_text(place.get(name)) or "" for place in holders for name in _CODE_FIELDS}
    for rule in rules.errors:
        if _fits(rule, status, codes, words, wait):
            return Failure(words, rule.stop_reason, wait)
    if status in (408, 409, 429) or not 400 <= status < 500:
        return Failure(words, None, wait)
    return Failure(words, _STOPS.get(status, StopReason.PROVIDER_REJECTED), wait)


def _fits(rule: ErrorRule, status: int, codes: set[str], words: str, wait: float | None) -> bool:
    return (
        rule.status in (None, status)
        and (not rule.code or any(re.fullmatch(rule.code, code) for code in codes))
        and bool(re.search(rule.words, words[:2000], re.IGNORECASE))
        and (wait is not None or not rule.asks_to_wait)
    )


def _words(error: Any) -> str:
    fields = as_dict(error)
    words = as_text(error) or as_text(fields.get("message")) or as_text(fields.get("detail")) or jsontext.dumps(error)
    upstream = as_text(as_dict(fields.get("metadata")).get("raw"))  # OpenRouter keeps the real cause there.
    return f"{words}: {upstream}" if upstream else words
