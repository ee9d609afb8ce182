"""Which headers cross the proxy, in each direction."""

import re
from collections.abc import Iterable

from console.external.incoming import bearer

Headers = list[tuple[bytes, bytes]]
KEY_HEADERS = (b"authorization", b"x-api-key")
_OF_ONE_CONNECTION = frozenset(b"connection keep-alive te trailer transfer-encoding upgrade expect".split())
# Ours to write, or the client's own secrets. Some servers also route by the last few.
_NOT_TO_THE_PROVIDER = frozenset({*KEY_HEADERS, *b"host content-length accept-encoding cookie forwarded".split()})
_NOR_THOSE_STARTING = (
    b"proxy-",
    b"countersign-",
    b"x-forwarded-",
    b"x-original-",
    b"x-rewrite-",
    b"x-http-",
    b"x-host",
)
_UNSENDABLE = re.compile(rb"[\x00-\x08\x0a-\x1f\x7f]")  # HTTP forbids these, and aiohttp raises.
_NOT_TO_THE_CLIENT = frozenset({*KEY_HEADERS, *b"set-cookie set-cookie2 date countersign-task".split()})


def tokens_in(headers: Headers) -> list[str]:
    """What a client gave as its API key. An SDK may fill in one header from its environment, and be given the other."""
    given = [_token(name, value) for name, value in headers if name in KEY_HEADERS]
    return list(dict.fromkeys(filter(None, given)))[: len(KEY_HEADERS)]


def for_provider(headers: Headers, token: str, key: str) -> list[tuple[str, str]]:
    kept = [
        (name.decode("latin1"), value.decode(errors="replace"))
        for name, value in _end_to_end(headers)
        if name not in _NOT_TO_THE_PROVIDER and not name.startswith(_NOR_THOSE_STARTING) and token.encode() not in value
        if not _UNSENDABLE.search(value)
    ]
    carriers = {name for name, value in headers if name in KEY_HEADERS and _token(name, value) == token}
    keyed = {b"authorization": f"Bearer {key}", b"x-api-key": key}
    # A compressed stream could be neither scrubbed nor passed on as it comes.
    return [*kept, ("accept-encoding", "identity"), *((name.decode(), keyed[name]) for name in carriers if key)]


def for_client(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """Our own server adds the date."""
    lowered = [(name.lower(), value) for name, value in headers]
    return [(name, value) for name, value in _end_to_end(lowered) if name not in _NOT_TO_THE_CLIENT]


def _token(name: bytes, value: bytes) -> str:
    text = value.decode("latin1")
    return bearer(text) if name == b"authorization" else text.strip()


def _end_to_end(headers: Headers) -> Headers:
    named = {word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")}
    return [(name, value) for name, value in headers if name not in _OF_ONE_CONNECTION and name not in named]
