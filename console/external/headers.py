"""Which headers cross the proxy, in each direction."""

import re
from collections.abc import Iterable

from console.external.incoming import bearer

Headers = list[tuple[bytes, bytes]]
KEY_HEADERS = (b"authorization", b"x-api-key")
_OF_ONE_CONNECTION = frozenset(b"connection keep-alive te trailer transfer-encoding upgrade expect".split())
# We write these ourselves, or they hold the client's own secrets, or a server might route the request by them.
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
    """The tokens that a client gave as its API key.

    There may be two: an SDK may fill in one header from its environment, and be given the other.
    """
    given = [_token(name, value) for name, value in headers if name in KEY_HEADERS]
    return list(dict.fromkeys(filter(None, given)))[: len(KEY_HEADERS)]


def for_provider(headers: Headers, token: str, key: str) -> list[tuple[str, str]]:
    """The client's headers, with the provider's key in each one that carried the token."""
    sent = []
    for name, value in _end_to_end(headers):
        is_private = name in _NOT_TO_THE_PROVIDER or name.startswith(_NOR_THOSE_STARTING) or token.encode() in value
        if not is_private and not _UNSENDABLE.search(value):
            sent.append((name.decode("latin1"), value.decode(errors="replace")))
    # A compressed stream could be neither scrubbed nor passed on as it comes.
    sent.append(("accept-encoding", "identity"))
    if key:
        carriers = {name for name, value in headers if name in KEY_HEADERS and _token(name, value) == token}
        with_key = {b"authorization": f"Bearer {key}", b"x-api-key": key}
        sent += [(name.decode(), with_key[name]) for name in carriers]
    return sent


def for_client(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    """The provider's headers, less its cookies and keys. The date goes too, since our own server adds one."""
    lowered = [(name.lower(), value) for name, value in headers]
    return [(name, value) for name, value in _end_to_end(lowered) if name not in _NOT_TO_THE_CLIENT]


def _token(name: bytes, value: bytes) -> str:
    text = value.decode("latin1")
    return bearer(text) if name == b"authorization" else text.strip()


def _end_to_end(headers: Headers) -> Headers:
    """Leave out the headers that concern only one connection, which a proxy must not pass on."""
    named = {word.strip().lower() for name, value in headers if name == b"connection" for word in value.split(b",")}
    return [(name, value) for name, value in headers if name not in _OF_ONE_CONNECTION and name not in named]
