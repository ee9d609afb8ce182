"""What MCP, the proxy and the traces route all do first: read the headers, find who calls, and take in the body."""

import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings

from console.server.protocol import Receive, Scope, header
from loops.actions import access, accounts
from loops.actions.errors import Refusal, TooLarge
from loops.models import Actor
from loops.models.db import CONNECTION_LOST

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

EXPANDABLE = ("", "identity", "gzip", "x-gzip", "deflate", "zstd")


class Refused(Refusal):
    """A refusal with any HTTP status, for the faults that concern the request itself and no action."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class ClientGone(Exception):
    """The client hung up before it had sent its whole body."""


def header_text(scope: Scope, name: str) -> str:
    """A header that holds a person's text, such as a session's name. `name` is in lower case.

    HTTP names no encoding for headers. Most clients send UTF-8, but JavaScript's send Latin-1. Every route must read
    the two alike, or a gate session and its recording would get different names, and would not be linked.
    """
    as_latin1 = header(scope, name)
    try:
        return as_latin1.encode("latin1").decode()
    except UnicodeDecodeError:
        return as_latin1


def token_holder(scope: Scope) -> Actor:
    """Whose token the Authorization header holds. Raises `Refused` if it holds no valid one."""
    actor = accounts.authenticate_token(bearer(header(scope, "authorization")))
    if actor is None:
        raise Refused(401, "Send a valid token as 'Authorization: Bearer TOKEN'.")
    return actor


def bearer(value: str) -> str:
    """The token in the value of an Authorization header. It is empty if the scheme is not Bearer."""
    scheme, _, token = value.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@contextmanager
def on_the_record(actor: Actor, route: str) -> Iterator[None]:
    """Write any refusal of access that the block raises into the audit log, and raise it again."""
    try:
        yield
    except Refusal as refusal:
        with suppress(*CONNECTION_LOST):
            access.record_refusal(actor, refusal, route)
        raise


async def whole_body(receive: Receive) -> bytes:
    """Read the body to its end. It needs no limit here, since `console.server.gateway` enforces one."""
    pieces = []
    while (message := await receive())["type"] == "http.request":
        pieces.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(pieces)
    raise ClientGone


def expanded(body: bytes, encoding: str, *, limit: int = 0, may_be_cut: bool = False) -> bytes:
    """Decompress a body. It stops at the limit, however far the body would expand.

    With `may_be_cut`, a body that ends early gives as much as it holds.
    """
    limit, encoding = limit or settings.REQUEST_BYTES, encoding.strip().lower()
    if encoding not in EXPANDABLE:
        raise Refused(415, "The body's Content-Encoding must be gzip, deflate, zstd or none.")
    if encoding in ("", "identity"):
        return body
    whole = b""
    for _ in range(100):  # A gzip file may have several members, and a zstd file several frames.
        inflater = zstd.ZstdDecompressor() if encoding == "zstd" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        try:
            whole += inflater.decompress(body, limit + 1 - len(whole))
        except (zlib.error, zstd.ZstdError):
            break
        if len(whole) > limit:
            raise TooLarge(f"The body expands to more than the limit of {limit:,} bytes.")
        body = inflater.unused_data
        if not body:
            if inflater.eof or may_be_cut:
                return whole
            break
    raise Refused(400, f"The body is not whole and sound {encoding} data.")
