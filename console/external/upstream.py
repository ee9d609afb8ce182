"""The proxy's connections to providers.

They use aiohttp, because a request costs it much less than it costs `httpx.AsyncClient`, whose pool also slows down
with every open connection.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

import aiohttp
import httpcore
import httpx
from yarl import URL

from console.external.incoming import Refused
from loops.providers.connections import proxy_address, ssl_context

CONNECT_SECONDS = 20
SILENCE_SECONDS = 600  # A model that thinks may send nothing for minutes.
_LONGEST_HEADER = 65_536  # aiohttp's own 8 kB would refuse replies that the providers' SDKs take.
_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, asyncio.Task[None]]] = {}


@asynccontextmanager
async def exchange(
    method: str, base: str, path: str, query: bytes, headers: list[tuple[str, str]], body: bytes
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Send a request once, following no redirect. Leaving the block before the body's end closes the connection.

    A failure, also while the body is read, is raised as `Refused`, in words that name neither the address nor the key.
    """
    address = URL(f"{_base(base)}/{path}", encoded=True)
    if query:
        address = URL(f"{address}?{query.decode('latin1').replace('#', '%23')}", encoded=True)
    timeout = aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS, sock_read=SILENCE_SECONDS)
    try:
        async with _session().request(
            method,
            address,
            headers=headers,
            data=body or None,
            allow_redirects=False,
            timeout=timeout,
            proxy=_proxy(base),
            ssl=ssl_context() if address.scheme == "https" else True,
        ) as response:
            yield response
    except TimeoutError:
        raise Refused(504, "The provider did not answer in time.") from None
    except aiohttp.ClientSSLError:
        raise Refused(502, "The provider's TLS certificate was not accepted.") from None
    except (aiohttp.ClientConnectorError, httpcore.ConnectError, httpcore.ProxyError):
        raise Refused(502, "The provider cannot be reached.") from None
    except aiohttp.ClientError:
        raise Refused(502, "The connection to the provider broke.") from None


async def next_piece(response: aiohttp.ClientResponse) -> bytes:
    """The next bytes of the body. If the connection has broken, those that came before the break are given first.

    aiohttp itself would raise at once, and has no public way to those bytes.
    """
    content = response.content
    if content.exception():
        before_the_break = content._read_nowait(-1)
        if before_the_break:
            return before_the_break
    return await content.readany()


@cache
def _base(upstream: str) -> str:
    return str(URL(upstream)).rstrip("/")


@cache
def _proxy(upstream: str) -> str | None:
    return proxy_address(httpx.URL(upstream))


def _session() -> aiohttp.ClientSession:
    """The running event loop's pool of connections. It keeps no cookies, since all accounts share it."""
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            max_field_size=_LONGEST_HEADER,
            max_line_size=_LONGEST_HEADER,
            skip_auto_headers=("Accept", "Content-Type", "User-Agent"),
        )
        _sessions[loop] = session, loop.create_task(_close_with_the_loop(session))
    return _sessions[loop][0]


async def _close_with_the_loop(session: aiohttp.ClientSession) -> None:
    """Wait for ever. A loop cancels its tasks when it ends, and that closes the session."""
    try:
        async with session:
            await asyncio.Future()
    finally:
        del _sessions[asyncio.get_running_loop()]
