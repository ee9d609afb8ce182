"""ASGI's types, and the small things that every handler needs."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, MutableMapping
from typing import Any

from django.http import HttpResponse
from django.http.response import HttpResponseBase

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]


def header(scope: Scope, name: str) -> str:
    """A request's header, or an empty string. `name` is in lower case. Repeated headers are joined by commas."""
    return ",".join(value.decode("latin1") for key, value in scope["headers"] if key == name.encode())


async def send_head(send: Send, response: HttpResponseBase) -> None:
    cookies = [("Set-Cookie", cookie.OutputString()) for cookie in response.cookies.values()]
    headers = [(name.encode("ascii"), value.encode("latin1")) for name, value in [*response.items(), *cookies]]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})


async def send_response(send: Send, response: HttpResponse) -> None:
    if response.status_code not in (204, 304):
        response.setdefault("Content-Length", str(len(response.content)))
    await send_head(send, response)
    await send({"type": "http.response.body", "body": response.content})


async def while_connected(receive: Receive, work: Coroutine[Any, Any, None]) -> None:
    """Do `work`, and cancel it if the client goes away. Call it once the request's body has been read."""

    async def gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.create_task(work), asyncio.create_task(gone())
    try:
        await asyncio.wait([working, watching], return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        working.cancel()
        await asyncio.wait([working])
    if not working.cancelled():
        working.result()
