"""HTTP connections on which every wait, from the name lookup to the last byte, obeys a `Limit`.

httpx's own timeouts start afresh with each byte received, and nothing can cancel a blocked read. So this transport
gives httpcore sockets that wait in short slices.

`httpx.AsyncClient` under `asyncio.timeout` would do the same in far fewer lines, but it takes several times as much
processor time for each request, which is a noticeable share of a whole round.
"""

import functools
import os
import selectors
import socket
import ssl
import threading
import urllib.request
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

import httpcore
import httpx

from loops.core.checks import is_loopback
from loops.providers.limit import Limit

_CONNECT_SECONDS = 20
_CANCEL_CHECK_SECONDS = 0.2  # How soon a cancel is noticed while a connection is being opened.
_KEEP_ALIVE_SECONDS = 30
_MAX_IDLE = 32
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

NETWORK_ERRORS = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.ProxyError, httpx.HTTPError, httpx.InvalidURL)

# The idle connections to each URL. Each has an httpcore pool of its own, because a shared pool looks at all its
# connections, under a lock, at every request.
_idle: defaultdict[str, deque["_Connection"]] = defaultdict(deque)
_ssl_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


@contextmanager
def connection_to(url: str, limit: Limit, *, reuse: bool) -> Iterator[httpx.BaseTransport]:
    """Lend a connection that obeys the limit. With `reuse` it is kept afterwards for the next request to this URL."""
    idle = _idle[url]
    try:
        connection = idle.pop()
    except IndexError:
        connection = _Connection(httpx.URL(url))
    connection.limit = limit
    try:
        yield connection
    finally:
        del connection.limit
        if reuse and len(idle) < _MAX_IDLE:
            idle.append(connection)
        else:
            connection.close()


class _Connection(httpx.BaseTransport, httpcore.NetworkBackend):
    """One connection. It is the transport that callers use, and also the back end that opens httpcore's sockets."""

    limit: Limit

    def __init__(self, url: httpx.URL) -> None:
        self._url = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        context = ssl_context() if url.scheme == "https" else None
        self._pool = httpcore.ConnectionPool(
            context, _proxy_for(url), keepalive_expiry=_KEEP_ALIVE_SECONDS, network_backend=self
        )

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        outgoing = httpcore.Request(request.method, self._url, headers=request.headers.raw, content=request.content)
        response = self._pool.handle_request(outgoing)
        return httpx.Response(response.status, headers=response.headers, stream=_Body(response))

    def close(self) -> None:
        self._pool.close()

    def connect_tcp(self, host: str, port: int, *_: Any, **__: Any) -> httpcore.NetworkStream:
        """A name lookup takes no timeout, so each new connection is opened by a thread that can be left behind."""
        opening: Future[socket.socket] = Future()
        threading.Thread(target=_open, args=(host, port, opening), name="provider-connect", daemon=True).start()
        try:
            while not opening.done():
                wait([opening], min(self.limit.next_wait(), _CANCEL_CHECK_SECONDS))
        except BaseException:
            opening.add_done_callback(_discard)
            raise
        return _Socket(opening.result(), self)


def _open(host: str, port: int, opening: Future[socket.socket]) -> None:
    try:
        sock = socket.create_connection((host, port), _CONNECT_SECONDS)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        opening.set_result(sock)
    except (OSError, UnicodeError) as error:
        opening.set_exception(httpcore.ConnectError(f"{host}:{port}: {error}"))


def _discard(opened: Future[socket.socket]) -> None:
    if not opened.exception():
        opened.result().close()


class _Body(httpx.SyncByteStream):
    def __init__(self, response: httpcore.Response) -> None:
        self._response = response

    def __iter__(self) -> Iterator[bytes]:
        return self._response.iter_stream()

    def close(self) -> None:
        self._response.close()


class _Socket(httpcore.NetworkStream):
    def __init__(self, sock: socket.socket, connection: _Connection) -> None:
        self._sock = sock
        self._connection = connection

    def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return self._within_limit(httpcore.ReadError, self._sock.recv, max_bytes)

    def write(self, buffer: bytes, timeout: float | None = None) -> None:
        rest = memoryview(buffer)
        while rest:
            sent = self._within_limit(httpcore.WriteError, self._sock.send, rest)
            rest = rest[sent:]
            self._connection.limit.sent = True

    def start_tls(
        self, ssl_context: ssl.SSLContext, server_hostname: str | None = None, timeout: float | None = None
    ) -> httpcore.NetworkStream:
        try:
            self._sock = self._within_limit(
                httpcore.ConnectError,
                lambda: ssl_context.wrap_socket(
                    self._sock, server_hostname=server_hostname, do_handshake_on_connect=False
                ),
            )
            self._within_limit(httpcore.ConnectError, self._sock.do_handshake)
        except BaseException:
            self.close()
            raise
        return self

    def close(self) -> None:
        self._sock.close()

    def get_extra_info(self, info: str) -> Any:
        if info != "is_readable":  # An idle connection with something to read was closed by the server.
            return None
        with _Selector() as selector:
            selector.register(self._sock, selectors.EVENT_READ)
            return bool(selector.select(0))

    def _within_limit(self, fault: type[Exception], operation: Callable[..., Any], *arguments: Any) -> Any:
        """Try a socket operation until it succeeds or the limit interrupts it. Raise its errors as `fault`."""
        limit = self._connection.limit
        while True:
            with limit.cancelled.waking(self._shut_down):
                seconds = limit.next_wait()
                try:
                    self._sock.settimeout(seconds)
                    result = operation(*arguments)
                except TimeoutError:
                    continue
                except OSError as error:
                    if not limit.cancelled.is_set():
                        raise fault(error) from error
                    continue
            # A socket that we shut down reads as if the provider had closed it. `next_wait` names the true cause.
            if result or not limit.cancelled.is_set():
                return result

    def _shut_down(self) -> None:
        """Wake the thread that is blocked on this socket. It is called from the thread that cancels.

        It calls the plain socket's method, because the state of TLS belongs to the blocked thread.
        """
        with suppress(OSError):
            socket.socket.shutdown(self._sock, socket.SHUT_RDWR)


def ssl_context() -> ssl.SSLContext:
    with _ssl_lock:
        return _ssl_context()


@functools.cache
def _ssl_context() -> ssl.SSLContext:
    try:
        return httpx.create_ssl_context()
    except OSError as error:
        raise httpcore.ConnectError(f"the certificates in SSL_CERT_FILE cannot be read: {error}") from error


def _proxy_for(url: httpx.URL) -> httpcore.Proxy | None:
    address = proxy_address(url)
    if not address:
        return None
    proxy = httpx.Proxy(address)
    return httpcore.Proxy(str(proxy.url), auth=proxy.raw_auth)


def proxy_address(url: httpx.URL) -> str | None:
    """Return the proxy that the environment names for this URL. Loopback is always reached directly."""
    if is_loopback(url.raw_host.decode()):
        return None
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    if "://" in address and not address.startswith("http://"):
        raise httpcore.ProxyError("the proxy named in the environment must be an http:// one")
    return "http://" + address.removeprefix("http://")
