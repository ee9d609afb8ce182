"""Limits on what one request may hold. A limit on bytes is not enough: a few kB of gzip expand to millions of parts."""

from collections.abc import Iterable

from loops.transcripts import Message

MOST_SPANS = 20_000  # In one batch.
MOST_PARTS = 20_000  # The messages, calls and results of one proxied request.
_ALWAYS_FITS = 100_000
# Protobuf starts a nested message with a tag and a length. These are OTLP's tags, and the shortest lengths.
_TAG_OR_LENGTH = bytes(
    ord("T") if byte in b"\x0a\x12\x4a\x5a\x6a" else ord("L") if byte <= 6 else ord(" ") for byte in range(256)
)


def most_values(body: bytes) -> int:
    """How many attributes, events and so on a batch in protobuf may hold. Real ones take over 20 bytes each."""
    return max(len(body) // 16, _ALWAYS_FITS)


def is_too_dense_protobuf(body: bytes) -> bool:
    """Judged without parsing: an empty span is 2 bytes in the body, and about 170 once it is parsed."""
    return body.translate(_TAG_OR_LENGTH).count(b"TL") > 2 * most_values(body)


def count_parts(messages: Iterable[Message]) -> int:
    """About how many rows these would take."""
    return sum(1 + len(each.calls) + len(each.results) + len(each.extras) for each in messages)
