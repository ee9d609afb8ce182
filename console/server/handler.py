"""Django under ASGI, with its views on the bounded threads of `threads`.

This handler is our own for three reasons. Django's starts a thread, and so a database connection, for every request,
however many there are. It reads a synchronous stream whole before it sends any of it. And it gives a synchronous view
no way to keep its caller waiting without keeping its thread, which `Held` does here.
"""

import os
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from functools import partial
from typing import Any

from django.core import signals
from django.core.exceptions import RequestAborted
from django.core.handlers.asgi import ASGIHandler
from django.db import connections
from django.http import FileResponse, HttpRequest, HttpResponse, StreamingHttpResponse
from django.urls import ResolverMatch
from django.views.decorators.csrf import csrf_exempt

from console.middleware.early_answers import database_lost, refused_early
from console.server import uploads
from console.server.holding import Held
from console.server.protocol import Receive, Scope, Send, send_head, send_response, while_connected
from console.server.threads import admit, current_lane, in_thread, on
from loops.actions.errors import Refusal
from loops.models.db import CONNECTION_LOST


class Handler(ASGIHandler):
    def __init__(self) -> None:
        self.load_middleware(is_async=False)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:  # type: ignore[override]
        try:
            current_lane.get().require_room()  # A request that will be refused is not read first.
            async with uploads.admitted(scope):
                request, response = await self._read_and_respond(scope, receive)
        except RequestAborted:
            return
        except Refusal as refused:
            request, response = None, refused_early(scope["method"], scope["path"], refused)
        except CONNECTION_LOST as error:
            request, response = None, database_lost(scope["path"], error)
        if isinstance(response, Held):
            assert request
            await while_connected(receive, self._send_when_ready(request, response, send))
        elif isinstance(response, StreamingHttpResponse):
            await while_connected(receive, _send_stream(response, send))
        else:
            assert isinstance(response, HttpResponse)
            await send_response(send, response)

    async def _read_and_respond(self, scope: Scope, receive: Receive) -> tuple[HttpRequest | None, Any]:
        with await self.read_body(receive) as body:  # type: ignore[arg-type]
            request, response = self.create_request(dict(scope), body)
            if request:
                request.META["CONTENT_LENGTH"] = str(body.seek(0, os.SEEK_END))  # A chunked request has none.
                body.seek(0)
                response = await admit(self._respond, request)
        return request, response

    def _respond(self, request: HttpRequest) -> Any:
        signals.request_started.send(sender=type(self))
        response = self.get_response(request)
        if isinstance(response, FileResponse):
            response.block_size = self.chunk_size
        if not response.streaming:
            response.close()
        return response

    async def _send_when_ready(self, request: HttpRequest, held: Held, send: Send) -> None:
        """Wait as the view asked, then run the request again with `held.answer` for its view.

        The answer thus passes through the middleware as any other does, and so do its errors.
        """
        await held.wait()
        vars(request)["held"] = held
        await send_response(send, await in_thread(self._respond, request))

    def resolve_request(self, request: HttpRequest) -> ResolverMatch:
        if held := vars(request).get("held"):
            return ResolverMatch(csrf_exempt(lambda _: held.answer()), (), {})  # CSRF was checked the first time.
        match = super().resolve_request(request)
        match.tried = None  # Only Django's debug page uses it, and it is much of a waiting request's memory.
        return match


async def _send_stream(response: StreamingHttpResponse, send: Send) -> None:
    try:
        await send_head(send, response)
        async with aclosing(_pieces(response)) as pieces:
            async for piece in pieces:
                await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body"})
    finally:
        await in_thread(response.close)


async def _pieces(response: StreamingHttpResponse) -> AsyncGenerator[bytes, None]:
    """The pieces of a streamed response. Those of a synchronous stream are read on a thread, one at a time."""
    content = response.streaming_content
    if isinstance(content, AsyncIterator):
        async for piece in content:
            yield piece
        return
    read = partial(next, iter(content), None)
    if isinstance(response, FileResponse):
        while (block := await in_thread(read)) is not None:
            yield block
        return
    # A download may keep a cursor open between its pieces, so it has one thread, which no page waits for.
    thread = ThreadPoolExecutor(1, thread_name_prefix="download")
    try:
        while (block := await on(thread, read)) is not None:
            yield block
    finally:
        await on(thread, response.close)
        thread.submit(connections.close_all)
        thread.shutdown(wait=False)
