"""An MCP server, and the choice of its tools."""

import logging
import re
import sys
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from mcp import StdioServerParameters, stdio_client, types

from loops.core.backoff import back_off
from loops.mcp.connection import Connection, ServerError, over_http
from loops.mcp.tools import Remote, ServerRead, ServerTool, ServerWrite, Supply
from loops.tools.tool import ReadTool, WriteTool

log = logging.getLogger(__name__)
ToolT = TypeVar("ToolT", bound=ServerTool)
_SECONDS_TO_START = 60  # A program may have to download itself first.
_SECONDS_TO_ANSWER = 15
_LONGEST_PAUSE = 20  # Between tries to reach a server that was down at the start.


class Server:
    """`address` is a URL, for streamable HTTP, or a command as a list, for stdio. It connects at once.

    No tool is offered until it is named, and what the server says of a tool never makes it a read.

    A server that is down stops nothing. Its tools are declared all the same, so that the rules and the waiting writes
    stay as they are, but they are unavailable until a thread has reached the server and learned their schemas.
    """

    def __init__(
        self,
        address: str | Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        if isinstance(address, str):
            url = urlsplit(address)
            if url.scheme not in ("http", "https") or not url.hostname or env:
                raise ValueError("Give a Server an http or https URL, with headers, or a command as a list, with env")
            self._label = f"at {url.netloc.rpartition('@')[2]}"
            self._connection = Connection(self._label, lambda: over_http(address, dict(headers or {})))
        else:
            if not address or headers:
                raise ValueError("Give a Server a command as a list, with env, or an http or https URL, with headers")
            program, *arguments = map(str, address)
            # Beside `env`, the SDK passes on only a few plain variables, such as PATH and HOME.
            command = StdioServerParameters(command=program, args=arguments, env=dict(env or {}))
            self._label = f"run by {Path(program).name}"
            self._connection = Connection(self._label, lambda: stdio_client(command, sys.stderr))
        self._seconds = _SECONDS_TO_ANSWER if isinstance(address, str) else _SECONDS_TO_START
        self._listed: dict[str, types.Tool] | None = None
        self._why_down = ""
        self._unavailable: list[ServerTool] = []
        self._lock = threading.Lock()  # The server may come up while its tools are being declared.
        self._closed = threading.Event()
        try:
            self._list_tools()
        except ServerError as error:
            self._why_down = str(error)
            log.warning("an MCP server's tools are unavailable until it answers. %s", error)
            threading.Thread(target=self._keep_trying, name="mcp-retry", daemon=True).start()

    def write_tool(
        self, tool: str, /, *, name: str | None = None, supply: Supply | None = None, **options: Any
    ) -> WriteTool[..., Any]:
        """Offer a tool as a write, which waits for approval. `options` are those of `loops.write_tool`."""
        return self._declare(ServerWrite, tool, name, supply, options)

    def read_tool(
        self, tool: str, /, *, name: str | None = None, supply: Supply | None = None, **options: Any
    ) -> ReadTool[..., Any]:
        """Offer a tool that you know changes nothing. `options` are those of `loops.read_tool`."""
        return self._declare(ServerRead, tool, name, supply, options)

    def close(self) -> None:
        """End the connection, and with it a server that was started here. A later call opens another."""
        self._closed.set()
        self._connection.close()

    def _declare(
        self, kind: type[ToolT], tool: str, name: str | None, supply: Supply | None, options: dict[str, Any]
    ) -> ToolT:
        declared = kind(Remote(self._connection, tool, supply or {}), name or _plain(tool), **options)
        with self._lock:
            if self._listed is None:
                declared.wait_for_server(self._why_down)
                self._unavailable.append(declared)
            else:
                self._complete(declared, self._listed)
        return declared

    def _complete(self, declared: ServerTool, listed: dict[str, types.Tool]) -> None:
        tool = declared.remote.name
        if tool not in listed:
            raise ValueError(f"The MCP server {self._label} has no tool {tool!r}. It has: {', '.join(listed)}")
        declared.complete(listed[tool])

    def _list_tools(self) -> None:
        with self._connection.session(self._seconds) as session, self._lock:
            self._listed = session.tools
            for declared in self._unavailable:
                try:
                    self._complete(declared, session.tools)
                except (TypeError, ValueError) as error:  # With the server up, this would have stopped the start.
                    declared.unavailable = f"{error}. Correct the agents file, and restart."
                    log.error("tool=%s stays unavailable. %s", declared.name, declared.unavailable)

    def _keep_trying(self) -> None:
        tries = 1
        while not self._closed.wait(back_off(tries, first=1, longest=_LONGEST_PAUSE)):
            try:
                self._list_tools()
            except ServerError:
                tries += 1
            else:
                log.warning("the MCP server %s answers now", self._label)
                return


def _plain(name: str) -> str:
    """Make a name that providers accept. MCP allows a '.' in a name, and they do not."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
