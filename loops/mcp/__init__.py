"""Use an MCP server's tools in an agent."""

from importlib.util import find_spec

from loops.core.extras import missing_extra

if not find_spec("mcp"):
    raise ModuleNotFoundError(missing_extra("loops.mcp", "mcp"), name="mcp")

from loops.mcp.connection import ServerError
from loops.mcp.server import Server

__all__ = ["Server", "ServerError"]
