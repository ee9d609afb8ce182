"""What stands before every route, Django's or not: who the client is, and how much it may send."""

import asyncio
import time

from django.conf import settings
from django.http import HttpResponse

from console.middleware.early_answers import refusal, too_large
from console.server.protocol import App, Message, Receive, Scope, Send, header, send_response
from console.server.threads import current_lane, lane_for

SILENCE_SECONDS = 120  # How long a client may pause in the middle of a body, or between two requests.
SLOWEST_BODY = 1000  # Bytes a second. Each 1,000 bytes earn a body one second more than SILENCE_SECONDS in all.


class _BodyRefused(BaseException):
    """Ends a request whose body is too large or too slow.

    It is no `Exception`, so that a route which catches those cannot turn it into an error of its own.
    """

    def __init__(self, response: HttpResponse) -> None:
        self.response = response


def guarded(app: App) -> App:
    async def gateway(scope: Scope, receive: Receive, send: Send) -> None:
        _believe_proxy(scope)
        current_lane.set(lane_for(scope["method"], scope["path"]))
        if response := too_large(scope["path"], int(header(scope, "content-length") or 0)):
            return await send_response(send, response)
        try:
            return await app(scope, _capped(scope["path"], receive), send)
        except _BodyRefused as refused:
            return await send_response(send, refused.response)

    return gateway


def _believe_proxy(scope: Scope) -> None:
    """Take the client's scheme and address from a trusted reverse proxy's headers.

    uvicorn has a middleware for this, but when it trusts `*` it takes the first address in the list, which the client
    itself may have written.
    """
    scope["scheme"] = settings.REQUEST_SCHEME
    peer = scope["client"][0] if scope["client"] else None
    if settings.TRUSTED_PROXY in ("*", peer):
        scheme = header(scope, "x-forwarded-proto").strip().lower()
        if scheme in ("http", "https"):
            scope["scheme"] = scheme
        if address := header(scope, "x-forwarded-for").rpartition(",")[2].strip():
            scope["client"] = (address, 0)


def _capped(path: str, receive: Receive) -> Receive:
    """Wrap `receive` so that it counts a body's bytes and time. A chunked body does not give its length beforehand."""
    received = 0
    waited = 0.0
    is_whole = False

    async def capped() -> Message:
        nonlocal received, is_whole, waited
        if is_whole:
            return await receive()
        began = time.monotonic()
        earned = received / SLOWEST_BODY
        try:
            async with asyncio.timeout(min(SILENCE_SECONDS, SILENCE_SECONDS + earned - waited)):
                message = await receive()
        except TimeoutError:
            raise _BodyRefused(refusal(path, 408, "The rest of the request did not arrive.")) from None
        waited += time.monotonic() - began
        received += len(message.get("body", b""))
        is_whole = not message.get("more_body")
        if response := too_large(path, received, so_far=not is_whole):
            raise _BodyRefused(response)
        return message

    return capped
