"""Make an MCP server's tool into one of ours, which is validated, approved and dispatched like any other."""

import copy
import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import Any

from mcp import types

from loops.core.arguments import ArgumentError
from loops.core.results import WithPictures
from loops.core.schemas import Schema
from loops.core.vocabulary import Code
from loops.mcp.connection import Connection, ListedSession, ServerError
from loops.mcp.content import text_of, value_of
from loops.tools.contract import Context, LostContact, ToolError
from loops.tools.schema_signature import SchemaSignature, without_wording
from loops.tools.tool import UNAVAILABLE, Bound, ReadTool, Tool, WriteTool

log = logging.getLogger(__name__)
Supply = Mapping[str, Callable[[Context], Any]]


class Remote:
    """One tool of a server. It can be called once `learn` has been given the server's listing of it."""

    def __init__(self, connection: Connection, name: str, supply: Supply) -> None:
        if not all(map(callable, supply.values())):
            raise ValueError(f"Tool {name!r}: supply maps each name to a function of the Context")
        self.name = name
        self.signature = SchemaSignature({"type": "object"})
        self._connection = connection
        self._supply = supply
        self._rules: Schema | None = None

    def learn(self, listed: types.Tool) -> None:
        try:
            self.signature = SchemaSignature(listed.input_schema, self._supply)
        except ValueError as error:
            raise ValueError(f"Tool {self.name!r}: {error}") from None
        self._rules = without_wording(listed.input_schema)

    @contextmanager
    def unchanged(self, context: Context, timeout: float) -> Iterator[ListedSession]:
        """Give a session in which this tool still has the schema that its calls were checked against."""
        with self._connection.session(_seconds_left(context, timeout)) as session:
            now = session.tools.get(self.name)
            if now is None or without_wording(now.input_schema) != self._rules:
                log.warning("tool=%s has changed on its MCP server, and is refused until a restart", self.name)
                raise ToolError(Code.STALE_TOOL, "The tool was changed or removed on its server, so it did not run.")
            yield session

    def read(self, context: Context, arguments: dict[str, Any], timeout: float) -> WithPictures:
        with self.unchanged(context, timeout) as session:
            outgoing = self._outgoing(context, arguments)
            try:
                result = session.call(self.name, outgoing, _seconds_left(context, timeout))
            except Exception as error:
                raise ServerError(f"The call of {self.name} failed: {error}") from error
        if result.is_error:
            raise ToolError(Code.TOOL_ERROR, text_of(result) or "The tool's server reported an error.")
        return value_of(result)

    def write(self, context: Context, arguments: dict[str, Any], timeout: float) -> WithPictures:
        """Send a write. Only a fault before it is sent raises ToolError, since after that it may have happened."""
        with ExitStack() as stack:
            try:
                session = stack.enter_context(self.unchanged(context, timeout))
            except ServerError as error:
                raise ToolError(Code.TOOL_ERROR, "The tool's server could not be reached. Nothing was sent.") from error
            outgoing = self._outgoing(context, arguments)
            left = _seconds_left(context, timeout)
            if not left:
                raise ToolError(Code.TIMEOUT, "The write's time ran out before it could be sent.")
            try:
                result = session.call(self.name, outgoing, left + timeout)  # A late result still settles it.
            except Exception as error:
                raise LostContact(f"The call of {self.name} got no result: {error}") from error
        if result.is_error:
            raise ServerError(f"{self.name} reported an error, perhaps after it had acted: {text_of(result)}")
        return value_of(result)

    def _outgoing(self, context: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            supplied = {name: supplier(context) for name, supplier in self._supply.items()}
            return self.signature.complete(arguments | supplied)
        except ToolError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, ArgumentError) else f"supply raised {type(error).__name__}"
            raise ToolError(Code.INVALID_ARGUMENTS, f"The call could not be put together ({cause}).") from error


class ServerTool(Tool[..., Any]):
    """A tool that is declared in two steps, since its schema comes from its server, which may be down at first."""

    def __init__(self, remote: Remote, name: str, *, description: str | None = None, **options: Any) -> None:
        def function(countersign_context: Context | None = None, **arguments: Any) -> WithPictures:
            send = remote.write if self.kind == "write" else remote.read
            return send(countersign_context or Context(), arguments, self.timeout)

        function.__name__ = name
        self.remote = remote
        self.unavailable = "Its server has not listed it yet."
        self._own_description = description
        super().__init__(function, remote.signature, description=UNAVAILABLE, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if why := self.unavailable:
            raise ServerError(why)
        return super().__call__(*args, **kwargs).value

    def wait_for_server(self, why: str) -> None:
        self.unavailable, self.started_unavailable = why, True

    def complete(self, listed: types.Tool) -> None:
        """Take the tool's schema from its server's listing. Raises if what was declared does not fit that."""
        self.remote.learn(listed)
        if isinstance(self, WriteTool):  # Other threads may be using the tool, so a copy is checked.
            trial = copy.copy(self)
            trial.signature, trial.unavailable = self.remote.signature, ""
            trial.check_declaration()
        self.signature = self.remote.signature
        own = self._own_description
        self.description = inspect.cleandoc(listed.description or "") if own is None else str(own)
        self.unavailable = ""


class ServerRead(ServerTool, ReadTool[..., Any]):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the tool from a hook. It raises no ToolError, by which a reconcile hook says that nothing happened."""
        try:
            return super().__call__(*args, **kwargs)
        except ToolError as error:
            raise ServerError(error.message) from error


class ServerWrite(ServerTool, WriteTool[..., Any]):
    def __init__(self, remote: Remote, name: str, **options: Any) -> None:
        super().__init__(remote, name, **options)

        def still_declared(countersign_context: Context, **_: Any) -> None:
            with remote.unchanged(countersign_context, self.timeout):
                pass

        self.hooks["still_declared"] = Bound(still_declared)


def _seconds_left(context: Context, timeout: float) -> float:
    return max((context.deadline - datetime.now(UTC)).total_seconds(), 0) if context.deadline else timeout
