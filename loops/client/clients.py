"""The two clients. They carry out the steps of a call, one by blocking and one by awaiting."""

import asyncio
import json
import re
import time
from collections.abc import Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Any, Self
from urllib.parse import quote

import httpx
from pydantic_core import to_jsonable_python

from loops.client.steps import Calling, Enter, Pause, Request, Steps, fetching
from loops.core import jsontext, results
from loops.core.checks import is_base_url, is_loopback
from loops.core.jsontext import exact_json

_SECONDS_TO_ANSWER = 10  # Beyond the time for which the server is asked to hold its answer.
_SECONDS_TO_CHECK = 300  # A claim runs the tool's hooks, and to give up on it would leave the write unknown.
_FILE = re.compile(r'(?<=[",])[A-Za-z0-9+/_=-]{10000,}+(?=\\?")')  # Base64, alone or in a data URL.


class _Base:
    def __init__(self, url: str, token: str, agent: str) -> None:
        if not is_base_url(url):
            raise ValueError("url must be Countersign's address, such as https://countersign.example.com")
        token = token.strip()
        if not (token and token.isascii() and token.isprintable()):
            raise ValueError("token must be one that 'countersign token' printed")
        self._agent = f"agents/{quote(agent, safe='')}"
        self._unreported: dict[str, str] = {}
        self._options: dict[str, Any] = {
            "base_url": f"{url.rstrip('/')}/api/v1/",
            "headers": {"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            "limits": httpx.Limits(max_connections=None),  # Each waiting call has one.
            "trust_env": not is_loopback(httpx.URL(url).host),  # A proxy could not reach it, and would see the token.
        }

    def _steps(
        self, tool: str, arguments: Any, run: Callable[..., Any] | None, timeout: float | None, **fields: Any
    ) -> Steps:
        text = arguments if isinstance(arguments, str) else jsontext.dumps(exact_json(arguments))
        fields["messages"] = _without_files(fields["messages"])
        given = {name: value for name, value in fields.items() if value is not None}
        body = results.serialise({"tool": tool, "arguments": text, **given})
        return Calling(run, timeout, self._unreported).steps(f"{self._agent}/calls", body)


def _without_files(messages: Any) -> Any:
    """Take long base64 out of the messages.

    Only words are stored. A photo would go with every later call, and could push each past the limit on its size.
    """
    text = json.dumps(to_jsonable_python(messages, fallback=str, bytes_mode="base64"))
    return json.loads(_FILE.sub("", text), parse_constant=str)


def _for_httpx(request: Request) -> dict[str, Any]:
    patience = _SECONDS_TO_CHECK if request.path.endswith("/claim") else _SECONDS_TO_ANSWER
    return {
        "method": "GET" if request.body is None else "POST",
        "url": request.path,
        "params": {"wait": f"{request.wait:.3f}"} if request.wait else None,
        "content": request.body,
        "timeout": httpx.Timeout(request.wait + patience, connect=_SECONDS_TO_ANSWER),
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


class Client(_Base):
    """The blocking client of the gate. Threads may share one."""

    def __init__(self, url: str, token: str, agent: str) -> None:
        super().__init__(url, token, agent)
        self._http = httpx.Client(**self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def tools(self) -> list[dict[str, Any]]:
        """Fetch the agent's tools, as Chat Completions takes them."""
        return self._follow(fetching(f"{self._agent}/tools"))["items"]

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str,
        *,
        session: str,
        call_id: str,
        run: Callable[..., Any] | None = None,
        context: Mapping[str, Any] | None = None,
        messages: Any = None,
        timeout: float | None = None,
        reference: str | None = None,
        url: str | None = None,
        on_behalf_of: str | None = None,
    ) -> dict[str, Any]:
        """Wait for the call's result, through restarts of the server, and return what the model is to be told.

        The same `session` and `call_id` always mean the same call. `run` is the function of a `by_caller` tool.
        Raises Pending after `timeout` seconds, and GateError if the server refuses.
        """
        steps = self._steps(
            tool,
            arguments,
            run,
            timeout,
            session=session,
            call_id=call_id,
            messages=messages,
            context=context,
            reference=reference,
            url=url,
            on_behalf_of=on_behalf_of,
        )
        return self._follow(steps)

    def _follow(self, steps: Steps) -> Any:
        outcome = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return end.value
            outcome = self._do(step)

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


class AsyncClient(_Base):
    """The same as `Client`, with methods that are awaited. A `run` that is not async runs on a thread."""

    def __init__(self, url: str, token: str, agent: str) -> None:
        super().__init__(url, token, agent)
        # Connections belong to an event loop, and frameworks start a loop for each run, so none is kept.
        self._options["limits"] = httpx.Limits(max_keepalive_connections=0)
        self._http = httpx.AsyncClient(**self._options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._http.aclose()

    async def tools(self) -> list[dict[str, Any]]:
        return (await self._follow(fetching(f"{self._agent}/tools")))["items"]

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | str,
        *,
        session: str,
        call_id: str,
        run: Callable[..., Any] | None = None,
        context: Mapping[str, Any] | None = None,
        messages: Any = None,
        timeout: float | None = None,
        reference: str | None = None,
        url: str | None = None,
        on_behalf_of: str | None = None,
    ) -> dict[str, Any]:
        steps = self._steps(
            tool,
            arguments,
            run,
            timeout,
            session=session,
            call_id=call_id,
            messages=messages,
            context=context,
            reference=reference,
            url=url,
            on_behalf_of=on_behalf_of,
        )
        return await self._follow(steps)

    async def _follow(self, steps: Steps) -> Any:
        outcome = None
        while True:
            try:
                step = steps.send(outcome)
            except StopIteration as end:
                return end.value
            outcome = await self._do(step)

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
