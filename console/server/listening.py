"""uvicorn, on a thread of its own, so that the main thread is left to hear signals."""

import asyncio
import socket
import threading

import uvicorn

from console.external import proxy, recorder
from console.live.watcher import watcher
from console.server.asgi import application
from console.server.connection import Connection
from console.server.gateway import SILENCE_SECONDS

_BACKLOG = 4096
_HEAD_BYTES = 262_144  # A request's line and headers.
_LAST_ANSWERS_SECONDS = 3


class WebServer:
    """It listens from the moment that it is made, so a port in use fails early. It answers once `start` is called."""

    def __init__(self, host: str, port: int) -> None:
        self._sockets = _listen(host, port)
        self.port: int = self._sockets[0].getsockname()[1]
        config = uvicorn.Config(
            application(),
            loop="asyncio",
            http=Connection,
            ws="none",
            lifespan="off",
            workers=1,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=_BACKLOG,
            h11_max_incomplete_event_size=_HEAD_BYTES,
            timeout_keep_alive=SILENCE_SECONDS,
        )
        config.load()
        self._uvicorn = uvicorn.Server(config)
        self._reply_seconds = 0.0
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="uvicorn", daemon=True)

    def start(self) -> None:
        watcher.start()
        self._thread.start()

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    def stop(self, reply_seconds: float = 0) -> None:
        """Take no more requests, and answer those who wait with what there is.

        Requests that are under way get a few seconds. A model's reply gets `reply_seconds` more: it is paid for, and
        its client cannot take it up again elsewhere.
        """
        self._reply_seconds = reply_seconds
        self._uvicorn.should_exit = True
        watcher.stop()

    def join(self) -> None:
        self._thread.join(_LAST_ANSWERS_SECONDS + self._reply_seconds + recorder.PATIENCE_SECONDS + 1)

    async def _serve(self) -> None:
        cutting_off = asyncio.create_task(self._cut_off_when_time_is_up())
        await self._uvicorn.serve(self._sockets)
        cutting_off.cancel()
        await recorder.drain()

    async def _cut_off_when_time_is_up(self) -> None:
        """Once the server is told to stop, give requests their time, and then end those that are left.

        uvicorn has one limit for all requests, under which a stalled upload would get as long as a model's reply.
        """
        while not self._uvicorn.should_exit:
            await asyncio.sleep(0.25)
        await asyncio.sleep(_LAST_ANSWERS_SECONDS)
        await proxy.let_finish(self._reply_seconds)
        await asyncio.sleep(0.1)  # The last bytes leave their buffers.
        state = self._uvicorn.server_state
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.sleep(0.1)  # Most requests end by themselves once their connection has gone.
        for task in state.tasks:
            task.cancel()


def _listen(host: str, port: int) -> list[socket.socket]:
    """Open a socket on every address that the host's name has, all with one port."""
    found = socket.getaddrinfo(None if host == "*" else host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)
    sockets: list[socket.socket] = []
    for family, _, _, _, address in dict.fromkeys(found):
        sockets.append(socket.create_server((address[0], port, *address[2:]), family=family, backlog=_BACKLOG))
        sockets[-1].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        port = sockets[-1].getsockname()[1]
    return sockets
