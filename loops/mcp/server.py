"""An MCP server, and the choice of its tools."""

import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp import StdioServerParameters, stdio_client

from loops.mcp.connection import Connection, over_http
from loops.mcp.tools import Remote, ServerRead, ServerWrite, Supply
from loops.tools.tool import ReadTool, WriteTool

_SECONDS_TO_START = 60


class Server:
    """`address` is a URL, for streamable HTTP, or a command as a list, for stdio. It connects at once.

    No tool is offered until it is named, and what the server says of a tool never makes it a read.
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
        with self._connection.session(_SECONDS_TO_START) as session:
            self._listed = session.tools

    def write_tool(
        self, tool: str, /, *, name: str | None = None, supply: Supply | None = None, **options: Any
    ) -> WriteTool[..., Any]:
        """Offer a tool as a write, which waits for approval. `options` are those of `loops.write_tool`."""
        return ServerWrite(self._remote(tool, supply), name or _plain(tool), **options)

    def read_tool(
        self, tool: str, /, *, name: str | None = None, supply: Supply | None = None, **options: Any
    ) -> ReadTool[..., Any]:
        """Offer a tool that you know changes nothing. `options` are those of `loops.read_tool`."""
        return ServerRead(self._remote(tool, supply), name or _plain(tool), **options)

    def close(self) -> None:
        """End the connection, and with it a server that was started here. A later call opens another."""
        self._connection.close()

    def _remote(self, tool: str, supply: Supply | None) -> Remote:
        if tool not in self._listed:
            raise ValueError(f"The MCP server {self._label} has no tool {tool!r}. It has: {', '.join(self._listed)}")
        try:
            return Remote(self._connection, self._listed[tool], supply or {})
        except ValueError as error:
            raise ValueError(f"Tool {tool!r}: {error}") from None


def _plain(name: str) -> str:
    """Make a name that providers accept. MCP allows a '.' in a name, and they do not."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)
