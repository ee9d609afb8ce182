"""What both routes do first: find who calls, and take in the body."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from django.conf import settings

from console.server.protocol import Receive
from loops.actions import access
from loops.actions.errors import Refusal, TooLarge
from loops.models import Actor
from loops.models.db import CONNECTION_LOST

EXPANDABLE = ("", "identity", "gzip", "x-gzip", "deflate")


class Refused(Refusal):
    def __init__(self, status: int, detail: str) -> None:
        super().__init__(detail)
        self.status = status


class ClientGone(Exception):
    pass


def bearer(value: str) -> str:
    scheme, _, token = value.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


@contextmanager
def on_the_record(actor: Actor, route: str) -> Iterator[None]:
    """A refusal of access is an entry of the audit log."""
    try:
        yield
    except Refusal as refusal:
        with suppress(*CONNECTION_LOST):
            access.record_refusal(actor, refusal, route)
        raise


async def whole_body(receive: Receive) -> bytes:
    """The gateway holds it to the limit."""
    pieces = []
    while (message := await receive())["type"] == "http.request":
        pieces.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(pieces)
    raise ClientGone


def expanded(body: bytes, encoding: str, *, limit: int = 0, may_be_cut: bool = False) -> bytes:
    """It stops at the limit, however far the body would expand."""
    limit, encoding = limit or settings.REQUEST_BYTES, encoding.strip().lower()
    if encoding not in EXPANDABLE:
        raise Refused(415, "The body's Content-Encoding must be gzip, deflate or none.")
    if encoding in ("", "identity"):
        return body
    whole = b""
    for _ in range(100):  # A gzip file may have several members.
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        try:
            whole += inflater.decompress(body, limit + 1 - len(whole))
        except zlib.error:
            break
        if len(whole) > limit:
            raise TooLarge(f"The body expands to more than the limit of {limit:,} bytes.")
        if not (body := inflater.unused_data):
            if inflater.eof or may_be_cut:
                return whole
            break
    raise Refused(400, f"The body is not whole and sound {encoding} data.")
