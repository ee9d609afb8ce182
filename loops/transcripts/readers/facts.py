"""Times and token counts, in any format's spelling."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from loops.core.completion import Usage
from loops.core.usage import read_usage
from loops.transcripts.readers.parts import first, string
from loops.transcripts.transcript import Message

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(value: Any) -> datetime | None:
    """Read a time, or give None if the value is not a plausible one.

    It may be ISO text, which is UTC if it names no zone, or a count of seconds, or of smaller units, since 1970.
    """
    try:
        if isinstance(value, str) and not value.isdecimal():
            found = datetime.fromisoformat(value)
            found = found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)
        elif type(value) in (int, float, Decimal, str):
            count = Decimal(value)
            while 10**11 <= count < 10**20:
                count /= 1000
            if not 0 < count < 10**11:
                return None
            found = _EPOCH + timedelta(microseconds=int(count * 10**6))
        else:
            return None
    except (ValueError, ArithmeticError):
        return None
    return found if found > _EPOCH and found.year < 3000 else None


def usage_of(value: Any, *, cache_included: bool = False) -> Usage | None:
    """Read token counts. None if they are all zero, since logs write zeros where they know nothing."""
    usage = read_usage(value, cache_included=cache_included)
    return usage if usage.total else None


def note_reply(message: Message, fields: dict[str, Any]) -> None:
    """Take the model and usage from a response, or from an entry that repeats them."""
    message.model = string(first(fields, "model", "model_name", "modelVersion", "model_version")) or message.model
    counts = fields if "eval_count" in fields else first(fields, "usage", "usageMetadata", "usage_metadata")
    if counts:
        message.usage = usage_of(counts) or message.usage
