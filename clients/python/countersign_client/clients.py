"""The two clients. They carry out the steps of `methods`, one by blocking and one by awaiting."""

import asyncio
import functools
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

import httpx

from countersign_client.address import http_options
from countersign_client.methods import Methods
from countersign_client.steps import Enter, Pause, Request, Steps

_SECONDS_TO_ANSWER = 10  # Beyond the time for which the server is asked to hold its answer.
_SECONDS_TO_CHECK = 300  # A claim runs the tool's hooks, and to give up on it would leave the write unknown.
P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[Methods, P], Steps[T]]) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    def follow(client: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps, outcome = method(client._methods, *args, **kwargs), None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return end.value
            outcome = client._do(step)

    return follow


def _awaited(
    method: Callable[Concatenate[Methods, P], Steps[T]],
) -> Callable[Concatenate["AsyncClient", P], Coroutine[Any, Any, T]]:
    @functools.wraps(method, assigned=("__name__", "__doc__"))
    async def follow(client: "AsyncClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        steps, outcome = method(client._methods, *args, **kwargs), None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return end.value
            outcome = await client._do(step)

    return follow


class Client:
    """The blocking client of the gate. Threads may share one."""

    tools = _blocking(Methods.tools)
    call = _blocking(Methods.call)
    resume = _blocking(Methods.resume)
    get = _blocking(Methods.get)
    cancel = _blocking(Methods.cancel)
    ready = _blocking(Methods.ready)
    add_messages = _blocking(Methods.add_messages)
    report = _blocking(Methods.report)

    def __init__(self, url: str, token: str, agent: str) -> None:
        self._methods = Methods(agent)
        # Each waiting call has a connection.
        self._http = httpx.Client(**http_options(url, token), limits=httpx.Limits(max_connections=None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def _do(self, step: Request | Pause | Enter) -> Any:
        if isinstance(step, Pause):
            return time.sleep(step.seconds)
        if isinstance(step, Enter):
            rest = step.function()
            return _run_to_its_end(rest) if rest else None
        try:
            return self._http.request(**_for_httpx(step))
        except httpx.TransportError as error:
            return error


class AsyncClient:
    """The same as `Client`, with methods that are awaited. A `run` that is not async runs on a thread."""

    tools = _awaited(Methods.tools)
    call = _awaited(Methods.call)
    resume = _awaited(Methods.resume)
    get = _awaited(Methods.get)
    cancel = _awaited(Methods.cancel)
    ready = _awaited(Methods.ready)
    add_messages = _awaited(Methods.add_messages)
    report = _awaited(Methods.report)

    def __init__(self, url: str, token: str, agent: str) -> None:
        self._methods = Methods(agent)
        # Connections belong to an event loop, and frameworks start a loop for each run, so none is kept.
        self._http = httpx.AsyncClient(**http_options(url, token), limits=httpx.Limits(max_keepalive_connections=0))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def _do(self, step: Request | Pause | Enter) -> Any:
        if isinstance(step, Pause):
            return await asyncio.sleep(step.seconds)
        if isinstance(step, Enter):
            rest = await asyncio.to_thread(step.function)
            return await rest if rest else None
        try:
            return await self._http.request(**_for_httpx(step))
        except httpx.TransportError as error:
            return error


def _for_httpx(request: Request) -> dict[str, Any]:
    patience = _SECONDS_TO_CHECK if request.path.endswith("/claim") else _SECONDS_TO_ANSWER
    query = {"wait": f"{request.wait:.3f}" if request.wait else None, "cursor": request.cursor}
    return {
        "method": "GET" if request.body is None else "POST",
        "url": request.path,
        "params": {name: value for name, value in query.items() if value} or None,
        "content": request.body,
        "timeout": httpx.Timeout(max(request.wait, 0) + patience, connect=_SECONDS_TO_ANSWER),
    }


def _run_to_its_end(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine from blocking code. If this thread has a loop already, as in a notebook, use another thread."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(copy_context().run, asyncio.run, work).result()
    return asyncio.run(work)
