"""One connection to an MCP server, which stays open and is shared by every thread.

The SDK is async and tools are not, so the connection has an event loop on a thread of its own. Each use begins by
listing the server's tools, which is safe to repeat. If that shows the connection to be lost, another is opened. A call
itself is never sent again, because it may be a write.
"""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx2
from mcp import Client, ClientSession, MCPError, types
from mcp.client.streamable_http import streamable_http_client

from loops.core.checks import is_loopback

T = TypeVar("T")
_LARGEST_EVENT = 64 * 2**20  # A result comes twice in one event, as text and as data. The SDK's own limit is 1 MiB.


class ServerError(Exception):
    """The MCP server could not be reached, or answered with an error."""


class _HttpClient(httpx2.AsyncClient):
    async def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
        """The SDK passes on an error only in JSON-RPC's form, so a refusal by HTTP alone is put into that form."""
        response = await super().send(request, **options)
        status = response.status_code
        is_json = "json" in response.headers.get("content-type", "")
        if request.method != "POST" or not (status in (401, 403) or (status > 405 and not is_json)):
            return response
        await response.aclose()
        advice = ". Check the token in the Server's headers" if status in (401, 403) else ""
        error = {
            "code": types.INTERNAL_ERROR,
            "message": f"HTTP {status} {httpx2.codes.get_reason_phrase(status)}{advice}",
        }
        return httpx2.Response(status, json={"jsonrpc": "2.0", "id": None, "error": error}, request=request)


@asynccontextmanager
async def over_http(url: str, headers: dict[str, str]) -> AsyncIterator[Any]:
    # A proxy from the environment would be sent the token, and could not reach this machine's loopback anyway.
    direct = httpx2.AsyncHTTPTransport() if is_loopback(httpx2.URL(url).host) else None
    # Calls are timed by their tools. One call's network error must not end the others.
    async with (
        _HttpClient(headers=headers, timeout=httpx2.Timeout(30, read=None), transport=direct) as client,
        streamable_http_client(
            url, http_client=client, keep_open_on_network_error=True, max_sse_event_size=_LARGEST_EVENT
        ) as streams,
    ):
        yield streams


class _Link:
    """One open session, with a count of its users.

    Once it is retired it takes no new users. It closes only after its last, since closing ends a server's subprocess.
    """

    def __init__(self, transport: AbstractAsyncContextManager[Any]) -> None:
        self.session: asyncio.Future[ClientSession] = asyncio.Future()
        self.users = 0
        self.retired = False
        self.holder = asyncio.create_task(self._hold(transport))

    def leave(self) -> None:
        self.users -= 1
        if self.retired and not self.users:
            self.holder.cancel()

    async def _hold(self, transport: AbstractAsyncContextManager[Any]) -> None:
        try:
            async with Client(transport, cache=None, validate_tool_results=False) as client:
                self.session.set_result(client.session)
                await asyncio.Future()  # The session stays open until this task is cancelled.
        except Exception as error:
            if not self.session.done():
                self.session.set_exception(error)
        finally:
            self.retired = True


@dataclass(frozen=True)
class ListedSession:
    """A session that has just listed its tools."""

    tools: dict[str, types.Tool]
    session: ClientSession
    loop: asyncio.AbstractEventLoop

    def call(self, name: str, arguments: dict[str, Any], seconds: float) -> types.CallToolResult:
        # The session's method sends once. The client's own would send again after some errors.
        return _run(self.session.call_tool(name, arguments, read_timeout_seconds=seconds), self.loop)


class Connection:
    def __init__(self, label: str, transport: Callable[[], AbstractAsyncContextManager[Any]]) -> None:
        self._label = label
        self._transport = transport
        self._link: _Link | None = None  # Touched only on the loop's thread.
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="mcp", daemon=True).start()

    @contextmanager
    def session(self, seconds: float) -> Iterator[ListedSession]:
        """Give a session that has just listed its tools, which shows that it lives. Raises ServerError."""
        try:
            link, tools = _run(asyncio.wait_for(self._list_tools(), seconds), self._loop)
        except TimeoutError:
            raise ServerError(f"The MCP server {self._label} did not answer within {seconds:.3g} s.") from None
        except Exception as error:
            raise ServerError(f"The MCP server {self._label} cannot be reached: {_cause(error)}") from error
        try:
            yield ListedSession(tools, link.session.result(), self._loop)
        finally:
            self._loop.call_soon_threadsafe(link.leave)

    def close(self) -> None:
        _run(self._close(), self._loop)

    async def _close(self) -> None:
        if self._link:
            self._link.holder.cancel()
            await asyncio.wait([self._link.holder])

    async def _list_tools(self) -> tuple[_Link, dict[str, types.Tool]]:
        """List the tools, and count one more user of the link. One that was open before gets a second try."""
        while True:
            if self._link is None or self._link.retired:
                self._link = _Link(self._transport())
            link = self._link
            was_open = link.session.done()
            link.users += 1
            try:
                return link, await _all_pages(await asyncio.shield(link.session))
            except BaseException as error:
                link.retired = True
                link.leave()
                if not (was_open and isinstance(error, Exception)):  # It may have died while it was idle.
                    raise


async def _all_pages(session: ClientSession) -> dict[str, types.Tool]:
    """List the tools on every page.

    By the protocol an empty cursor is a cursor. Some servers mean it as the end, and then refuse it or send it again.
    """
    page = await session.list_tools()
    asked = set()
    tools = list(page.tools)
    while page.next_cursor is not None and page.next_cursor not in asked:
        cursor = page.next_cursor
        asked.add(cursor)
        try:
            page = await session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
        except MCPError as error:
            if cursor or error.code != types.INVALID_PARAMS:
                raise
        tools += page.tools
    return {tool.name: tool for tool in tools}


def _run(coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop) -> T:
    return asyncio.run_coroutine_threadsafe(coroutine, loop).result()


def _cause(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return _cause(error.exceptions[0])
    return str(error) or type(error).__name__
