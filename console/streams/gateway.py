"""What stands before every route, Django's or not: who the client is, and how much it may send."""

import asyncio

from django.conf import settings
from django.http import HttpResponse

from console.early_answers import refusal, too_large
from console.streams.protocol import App, Message, Receive, Scope, Send, header, send_response

SILENCE_SECONDS = 120  # How long a client may pause in the middle of a body, or between two requests.


class _BodyRefused(BaseException):
    """No `Exception`, so that a route which catches those cannot turn it into an error of its own."""

    def __init__(self, response: HttpResponse) -> None:
        self.response = response


def guarded(app: App) -> App:
    async def gateway(scope: Scope, receive: Receive, send: Send) -> None:
        _believe_proxy(scope)
        if response := too_large(scope["path"], int(header(scope, "content-length") or 0)):
            return await send_response(send, response)
        try:
            return await app(scope, _capped(scope["path"], receive), send)
        except _BodyRefused as refused:
            return await send_response(send, refused.response)

    return gateway


def _believe_proxy(scope: Scope) -> None:
    """With `*`, uvicorn's own middleware takes the first address in the list, which the client itself may write."""
    scope["scheme"] = settings.REQUEST_SCHEME
    if settings.TRUSTED_PROXY in ("*", scope["client"] and scope["client"][0]):
        if (scheme := header(scope, "x-forwarded-proto").strip().lower()) in ("http", "https"):
            scope["scheme"] = scheme
        if address := header(scope, "x-forwarded-for").rpartition(",")[2].strip():
            scope["client"] = (address, 0)


def _capped(path: str, receive: Receive) -> Receive:
    """A chunked body says nothing of its length beforehand."""
    received, is_whole = 0, False

    async def capped() -> Message:
        nonlocal received, is_whole
        if is_whole:
            return await receive()
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                message = await receive()
        except TimeoutError:
            raise _BodyRefused(refusal(path, 408, "The rest of the request did not arrive.")) from None
        received, is_whole = received + len(message.get("body", b"")), not message.get("more_body")
        if response := too_large(path, received, so_far=not is_whole):
            raise _BodyRefused(response)
        return message

    return capped
