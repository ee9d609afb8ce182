"""Take out the credentials that stand beside a conversation, in a file, a span or a request, before it is stored.

A logged request often holds its API key, its headers, or the token of a hosted tool. Nobody needs those to read or to
replay the conversation. What was said and what tools were given stays whole, and is masked when it is shown.
"""

import re
from functools import lru_cache
from typing import Any

from loops.core import jsontext, named_values
from loops.core.locations import without_located_pictures

REMOVED = "(removed)"

_CREDENTIAL = re.compile(
    r"(api.?key|access.?key(.?id)?|secret.?key|private.?key|subscription.?key|master.?key|token|secret|password|passwd"
    r"|passphrase|authorization|cookies?|credentials?|connection.?string)s?(?<!tokens)$|^(key|auth)$"
)
# A key may be named after any service, as `OPENAI_KEY` is. So it is a credential unless it is of a kind that is none.
_NAMED_KEY = re.compile(r"(?:[_-](?i:keys?)|[a-z]Keys?)$")
_HARMLESS_KEY = re.compile(
    r"(cache|idempotency|public|sort|partition|primary|foreign|input|output|memory|state|group|object|issue).?keys?$"
)
# Any header may be the one that a gateway takes its key in, so only these are kept.
_HARMLESS_HEADER = re.compile(
    r"(content.(type|length)|accept|user.agent|date|request.id|anthropic.(version|beta)|openai.beta|retry.after)$"
    r"|stainless|ratelimit"
)
# Nothing is changed under the names that these match. First a tool's declaration, whose fields are no values, and a
# model's odds, whose tokens are words. Then what was said, and then what a tool was given.
_NO_VALUES = re.compile(r"function|input_schema|properties|(top_)?logprobs")
_CONVERSATION = re.compile(
    rf"{_NO_VALUES.pattern}|.*messages|contents?|parts|text|choices|completion|output|observation"
    r"|.*(tool|function)_?calls?|.*arguments|(.*(tool|function|call).?)?args|.*result"
)
_TOOL_DATA = re.compile(rf"{_CONVERSATION.pattern}|.*(input|output)s?|.*args(?<!kwargs)|parameters|.*response")
_PLAIN_MESSAGE = frozenset({"role", "content", "tool_calls", "type", "name", "id", "tool_call_id", "call_id"})
_IN_TEXT = re.compile(
    r"""(?<=://)[^/\s:@"]*+:[^/\s@"]++(?=@)
      | (?P<parameter>(?i:[?&](?:key|api.?key|(?:access.)?token|sig|(?:x-amz-)?signature|secret)=))[^&\s"'\\]+
      | (?<=Bearer\ )[A-Za-z0-9._~+/-]{20,}=*
      | \b(?:sk-|[sr]k_live_|AIza|gh[pos]_|xox[abp]-|hf_|gsk_)[A-Za-z0-9_-]{20,}""",
    re.VERBOSE,
)
_SHORTEST_WITH_ONE = 12  # Most settings are a word or two.
_SIGNS = ("://", "sk-", "k_live_", "AIza", "ghp_", "gho_", "ghs_", "xox", "hf_", "gsk_", "Bearer ")
_PRINTED_VALUE = re.compile(r"[{\[]|[A-Za-z_][\w.]*\(\w+=")  # A dict, a list, or `Client(api_key=...)`.


def without_credentials(settings: Any) -> Any:
    """A copy of what stood around a file's messages, with its credentials removed."""
    return _cleaned(settings, _NO_VALUES)


def entry_without_credentials(entry: Any) -> Any:
    """Remove the credentials from one entry of a file or a request, or from a part that no reader understood."""
    if isinstance(entry, dict) and entry.keys() <= _PLAIN_MESSAGE:
        return entry
    if isinstance(entry, str):  # A request that could not be read, so nobody can say which part is which.
        return _text_without_secrets(entry)
    return _cleaned(entry, _CONVERSATION)


def attributes_without_credentials(attributes: dict[str, Any], *, is_tool: bool) -> dict[str, Any]:
    """Remove the credentials from a span's or an event's attributes, and any picture that gives its location."""
    cleaned = _cleaned(attributes, _TOOL_DATA if is_tool else _CONVERSATION)
    return {name: without_located_pictures(v) if isinstance(v, str) else v for name, v in cleaned.items()}


def text_without_credentials(text: str) -> str:
    """Remove from a text the keys that are known by their shape, and those that stand in an address."""
    if len(text) < _SHORTEST_WITH_ONE or not any(sign in text for sign in _SIGNS):
        return text
    return _IN_TEXT.sub(lambda found: (found["parameter"] or "") + REMOVED, text)


def _cleaned(value: Any, kept: re.Pattern[str]) -> Any:
    """A value with its credentials removed, at any depth. Nothing is changed under the names that `kept` matches."""
    if isinstance(value, str):
        return _cleaned_text(value, kept)
    if isinstance(value, list):
        return [_cleaned(item, kept) for item in value]
    if not isinstance(value, dict):
        return value
    name = value.get("name", value.get("key"))
    if "value" in value and isinstance(name, str):  # A pair, as in a HAR file's headers and OTLP's attributes.
        return value | {"value": _field(name, value["value"], kept)}
    if "input" in value and "name" in value and kept is _CONVERSATION:  # A call, as Anthropic writes it.
        kept = _TOOL_DATA
    return {key: _field(key, item, kept) for key, item in value.items()}


def _field(name: str, value: Any, kept: re.Pattern[str]) -> Any:
    match _kind_of(name, kept):
        case "kept":
            return value
        case "credential":
            return _removed(value)
        case "headers":
            return _headers(value)
    return _cleaned(value, kept)


@lru_cache(maxsize=4096)
def _kind_of(name: str, kept: re.Pattern[str]) -> str:
    """Whether a field of this name is "kept", a "credential", "headers" or "other".

    A span's attribute has a whole path for its name, as in `http.request.header.authorization`.
    """
    *path, last = name.lower().split(".")
    if any(map(kept.fullmatch, [*path, last])):
        return "kept"
    if {"header", "headers"}.intersection(path):
        return "other" if _HARMLESS_HEADER.search(last) else "credential"
    if last.endswith("headers"):
        return "headers"
    is_named_key = _NAMED_KEY.search(name) and not _HARMLESS_KEY.search(last)
    return "credential" if is_named_key or _CREDENTIAL.search(last) else "other"


def _headers(headers: Any) -> Any:
    if not isinstance(headers, dict):
        return _removed(headers)
    return {name: v if _HARMLESS_HEADER.search(name.lower()) else _removed(v) for name, v in headers.items()}


def _removed(value: Any) -> Any:
    """The value in its shape, with each text removed. Numbers and flags stay, since a credential is text."""
    if isinstance(value, dict):
        return {key: _removed(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_removed(item) for item in value]
    return REMOVED if isinstance(value, str) and value else value


def _cleaned_text(text: str, kept: re.Pattern[str]) -> str:
    """Clean a string, and look inside it too: settings are often written there as JSON or as a printed Python value."""
    if _PRINTED_VALUE.match(text) and _may_hold_one(text):
        try:
            value = jsontext.loads(text)
            cleaned = _cleaned(value, kept)
        except (ValueError, ArithmeticError, RecursionError):
            return _text_without_secrets(text)
        return text if cleaned == value else jsontext.dumps(cleaned)
    return text_without_credentials(text)


def _may_hold_one(text: str) -> bool:
    lowered = text.lower()
    parts = ("key", "token", "secret", "pass", "auth", "cookie", "credential", "header", "connection")
    return any(part in lowered for part in parts) or any(sign in text for sign in _SIGNS)


def _text_without_secrets(text: str) -> str:
    pieces, done = [], 0
    for found in named_values.find(text, frozenset({"headers", "extra_headers", "default_headers"}), guesses=True):
        pieces += [text[done : found.start], found.quote + REMOVED + found.quote]
        done = found.end
    return text_without_credentials("".join([*pieces, text[done:]]))
