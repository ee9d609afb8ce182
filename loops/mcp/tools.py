"""Make an MCP server's tool into one of ours, which is validated, approved and dispatched like any other."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from mcp import types

from loops.core import jsontext
from loops.core.arguments import ArgumentError
from loops.core.jsontext import exact_json
from loops.core.vocabulary import Code
from loops.mcp.connection import Connection, ListedSession, ServerError
from loops.tools.contract import Context, LostContact, ToolError
from loops.tools.schema_signature import SchemaSignature, without_wording
from loops.tools.tool import Bound, ReadTool, WriteTool

log = logging.getLogger(__name__)
Supply = Mapping[str, Callable[[Context], Any]]


class Remote:
    """One tool of a server, as it was listed when the agents were loaded."""

    def __init__(self, connection: Connection, listed: types.Tool, supply: Supply) -> None:
        if not all(map(callable, supply.values())):
            raise ValueError("supply maps each name to a function of the Context")
        self._connection = connection
        self._listed = listed
        self._supply = supply
        self.signature = SchemaSignature(listed.input_schema, supply)

    def as_function(self, name: str, call: Callable[[Context, dict[str, Any]], Any]) -> Callable[..., Any]:
        def function(countersign_context: Context | None = None, **arguments: Any) -> Any:
            return call(countersign_context or Context(), arguments)

        function.__name__ = name
        function.__doc__ = self._listed.description or ""
        return function

    @contextmanager
    def unchanged(self, context: Context, timeout: float) -> Iterator[ListedSession]:
        """Give a session in which this tool still has the schema that its calls were checked against."""
        with self._connection.session(_seconds_left(context, timeout)) as session:
            now = session.tools.get(self._listed.name)
            if now is None or without_wording(now.input_schema) != without_wording(self._listed.input_schema):
                log.warning("tool=%s has changed on its MCP server, and is refused until a restart", self._listed.name)
                raise ToolError(Code.STALE_TOOL, "The tool was changed or removed on its server, so it did not run.")
            yield session

    def read(self, context: Context, arguments: dict[str, Any], timeout: float) -> Any:
        with self.unchanged(context, timeout) as session:
            outgoing = self._outgoing(context, arguments)
            try:
                result = session.call(self._listed.name, outgoing, _seconds_left(context, timeout))
            except Exception as error:
                raise ServerError(f"The call of {self._listed.name} failed: {error}") from error
        if result.is_error:
            raise ToolError(Code.TOOL_ERROR, _text(result) or "The tool's server reported an error.")
        return _value(result)

    def write(self, context: Context, arguments: dict[str, Any], timeout: float) -> Any:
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
                result = session.call(self._listed.name, outgoing, left + timeout)  # A late result still settles it.
            except Exception as error:
                raise LostContact(f"The call of {self._listed.name} got no result: {error}") from error
        if result.is_error:
            raise ServerError(f"{self._listed.name} reported an error, perhaps after it had acted: {_text(result)}")
        return _value(result)

    def _outgoing(self, context: Context, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            supplied = {name: supplier(context) for name, supplier in self._supply.items()}
            return self.signature.complete(arguments | supplied)
        except ToolError:
            raise
        except Exception as error:
            cause = str(error) if isinstance(error, ArgumentError) else f"supply raised {type(error).__name__}"
            raise ToolError(Code.INVALID_ARGUMENTS, f"The call could not be put together ({cause}).") from error


class ServerRead(ReadTool[..., Any]):
    def __init__(self, remote: Remote, name: str, **options: Any) -> None:
        function = remote.as_function(name, lambda context, given: remote.read(context, given, self.timeout))
        super().__init__(function, remote.signature, **options)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Call the tool from a hook. It raises no ToolError, by which a reconcile hook says that nothing happened."""
        try:
            return super().__call__(*args, **kwargs)
        except ToolError as error:
            raise ServerError(error.message) from error


class ServerWrite(WriteTool[..., Any]):
    def __init__(self, remote: Remote, name: str, **options: Any) -> None:
        function = remote.as_function(name, lambda context, given: remote.write(context, given, self.timeout))
        super().__init__(function, remote.signature, **options)

        def still_declared(countersign_context: Context, **_: Any) -> None:
            with remote.unchanged(countersign_context, self.timeout):
                pass

        self.hooks["still_declared"] = Bound(still_declared)


def _seconds_left(context: Context, timeout: float) -> float:
    return max((context.deadline - datetime.now(UTC)).total_seconds(), 0) if context.deadline else timeout


def _text(result: types.CallToolResult) -> str:
    return "\n".join(map(_block_text, result.content))


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.ResourceLink):
        return f"[{block.name}]({block.uri})"
    content = getattr(block, "resource", block)
    return getattr(content, "text", f"[{getattr(content, 'uri', block.type)} left out]")


def _value(result: types.CallToolResult) -> Any:
    if result.structured_content is not None:
        return exact_json(result.structured_content)
    text = _text(result)
    with suppress(ValueError, ArithmeticError, RecursionError):
        if text.lstrip().startswith(("{", "[")):  # As data, so that `sensitive` finds its fields.
            return jsontext.loads(text)
    return text
