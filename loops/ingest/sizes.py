"""Limits on what one request may hold. A limit on bytes is not enough: a few kB of gzip expand to millions of parts."""

from collections.abc import Iterable

from loops.transcripts import Message

MOST_SPANS = 20_000  # In one batch.
MOST_PARTS = 20_000  # The messages, calls and results of one proxied request.
_ALWAYS_FITS = 100_000
# Protobuf starts a nested message with a tag and a length. This table turns each of OTLP's tags into T, and each tiny
# length into L, so that a tiny message shows as "TL".
_TAGS, _TINY_LENGTHS = b"\x0a\x12\x4a\x5a\x6a", bytes(range(7))
_OTHER_BYTES = bytes(byte for byte in range(256) if byte not in _TAGS + _TINY_LENGTHS)
_TAG_OR_LENGTH = bytes.maketrans(
    _TAGS + _TINY_LENGTHS + _OTHER_BYTES, b"T" * len(_TAGS) + b"L" * len(_TINY_LENGTHS) + b" " * len(_OTHER_BYTES)
)


def most_values(body: bytes) -> int:
    """How many attributes, events and so on a batch in protobuf may hold. Real ones take over 20 bytes each."""
    return max(len(body) // 16, _ALWAYS_FITS)


def is_too_dense_protobuf(body: bytes) -> bool:
    """Whether it holds too many tiny messages. It is not parsed to tell, since that is what would fill the memory."""
    return body.translate(_TAG_OR_LENGTH).count(b"TL") > 2 * most_values(body)


def count_parts(messages: Iterable[Message]) -> int:
    """About how many rows these would take."""
    return sum(1 + len(each.calls) + len(each.results) + len(each.extras) for each in messages)
