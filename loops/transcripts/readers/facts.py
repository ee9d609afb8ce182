"""Times and token counts, in any format's spelling."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from loops.core.completion import Usage
from loops.transcripts.readers.parts import first, mapping, string
from loops.transcripts.transcript import Message

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MOST_TOKENS = 10**10
# Each count's keys, in lower case and without punctuation. A nested key follows its parent's.
_INPUT = ("prompttokens", "inputtokens", "prompttokencount", "requesttokens", "totalinputtokens", "promptevalcount")
_OUTPUT = ("completiontokens", "outputtokens", "candidatestokencount", "responsetokens", "totaloutputtokens")
_CACHED = (
    *("promptcachehittokens", "prompttokensdetailscachedtokens", "inputtokensdetailscachedtokens", "cachedtokens"),
    *("cachedinputtokens", "cachedcontenttokencount", "cachereadtokens", "inputtokendetailscacheread"),
    *("promptdetailscacheread", "totalcachedtokens", "cachereadinputtokens", "inputtokenscacheread"),
)
_REASONING = (
    *("reasoningtokens", "reasoningoutputtokens", "completiontokensdetailsreasoningtokens", "thoughtstokencount"),
    *("outputtokensdetailsreasoningtokens", "outputtokendetailsreasoning", "completiondetailsreasoning"),
    "totalthoughttokens",
)
# Anthropic, Bedrock and Inspect leave the cache out of the input, and Gemini leaves thoughts out of the output.
_BESIDE_INPUT = (
    *("cachereadinputtokens", "cachecreationinputtokens", "cachewriteinputtokens"),
    *("inputtokenscacheread", "inputtokenscachewrite"),
)
_BESIDE_OUTPUT = ("thoughtstokencount", "totalthoughttokens")


def moment(value: Any) -> datetime | None:
    """ISO text, which is UTC if it names no zone, or a count of seconds, or of smaller units, since 1970."""
    try:
        if isinstance(value, str) and not value.isdecimal():
            found = datetime.fromisoformat(value)
            found = found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
        elif type(value) in (int, float, Decimal, str):
            count = Decimal(value)
            while 10**11 <= count < 10**20:
                count /= 1000
            found = _EPOCH + timedelta(microseconds=int(count * 10**6)) if 0 < count < 10**11 else _EPOCH
        else:
            return None
    except (ValueError, ArithmeticError):
        return None
    return found if found > _EPOCH and found.year < 3000 else None


def usage_of(value: Any, *, cache_included: bool = False) -> Usage | None:
    counts = _counts(mapping(value))
    given = first(counts, *_INPUT, "input", "prompt")
    made = first(counts, *_OUTPUT, "evalcount", "output", "completion")
    total = first(counts, "totaltokens", "totaltokencount", "total")
    if not (given or made or total):
        return None
    if given is not None and "prompttokens" not in counts and not cache_included:
        given += sum(counts.get(key, 0) for key in _BESIDE_INPUT)
    if made is not None:
        made += sum(counts.get(key, 0) for key in _BESIDE_OUTPUT)
    return Usage(given, first(counts, *_CACHED), made, first(counts, *_REASONING), total or (given or 0) + (made or 0))


def _counts(fields: dict[str, Any], prefix: str = "") -> dict[str, int]:
    counts = {}
    for key, value in fields.items():
        name = prefix + key.replace("_", "").replace(".", "").lower()
        if isinstance(value, str) and value.isdecimal() and len(value) < 11:
            value = int(value)
        if type(value) is int and 0 <= value < _MOST_TOKENS:
            counts[name] = value
        elif isinstance(value, dict) and not prefix:
            counts |= _counts(value, name)
    return counts


def note_reply(message: Message, fields: dict[str, Any]) -> None:
    """Take the model and usage from a response, or from an entry that repeats them."""
    message.model = string(first(fields, "model", "model_name", "modelVersion", "model_version")) or message.model
    counts = fields if "eval_count" in fields else first(fields, "usage", "usageMetadata", "usage_metadata")
    if counts:
        message.usage = usage_of(counts) or message.usage
