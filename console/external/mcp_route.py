"""`/agents/NAME/mcp`: who is calling, and what their headers say. The protocol itself is in `mcp_server`."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpResponse, JsonResponse, QueryDict

from console.api.waiting import LONGEST_WAIT
from console.external.incoming import header_text, token_holder
from console.server.protocol import Message, Receive, Scope, Send, header, send_response
from console.server.threads import DECISIONS, admit, current_lane
from loops.actions import access
from loops.actions.errors import Busy, Forbidden, Invalid, Refusal
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.extras import missing_extra
from loops.models import Actor
from loops.models.db import CONNECTION_LOST, cause_of
from loops.tools.agent import ExternalAgent

DEFAULT_WAIT = 3  # Some clients give up after 5 seconds.
CANNOT_TELL = "What came of this request cannot be told now, so do not say that it failed or that it is done."
ASK_AGAIN = "Send exactly the same one again to find out."
CANCELLED = "notifications/cancelled"
_LONGEST_CANCELLATION = 10_000  # In bytes. So much of a body is read before it is known who sends it.


@dataclass(frozen=True)
class Caller:
    """An MCP request that has been let in."""

    scope: Scope
    agent: ExternalAgent
    wait: float
    fields: dict[str, Any]  # What the headers give to each `NewCall` of this request.

    def acting(self) -> AbstractContextManager[Actor]:
        """Give the actor for one step. The token is checked each time, since it may be revoked during a wait."""
        return _acting(self.scope)


async def serve_mcp(scope: Scope, receive: Receive, send: Send) -> None:
    start = await _start_of_body(receive)
    if member(start.get("body", b""), "method") == CANCELLED:
        # Clients time out most when the calls' queue is full, and they never send a cancellation again. If it were
        # refused, an answer that nobody read would count as handed over, and a retry would be a second write.
        current_lane.set(DECISIONS)
    try:
        caller = await admit(_admit, scope)
    except Busy as busy:  # An earlier request for the same thing may have been taken, so this is no "it failed".
        response = _problem(503, f"The server is busy. {CANNOT_TELL} {ASK_AGAIN}")
        response["Retry-After"] = busy.retry_after
        return await send_response(send, response)
    except Refusal as refusal:
        return await send_response(send, _problem(refusal.status, refusal.detail))
    except CONNECTION_LOST as error:
        return await send_response(send, _problem(503, f"{cause_of(error)} {CANNOT_TELL} {ASK_AGAIN}"))
    if not find_spec("mcp"):
        return await send_response(send, _problem(501, missing_extra("The MCP server", "mcp")))
    server = await asyncio.to_thread(import_module, "console.external.mcp_server")  # The SDK takes a second to load.
    return await server.serve(caller, scope, beginning_with(start, receive), send)


def member(body: bytes, *path: str) -> str:
    """A text or a number in a JSON-RPC message, as text. It is empty if there is none."""
    try:
        value = json.loads(body)
        for name in path:
            value = value[name]
    except (ValueError, LookupError, TypeError, RecursionError):  # The SDK says what is wrong with the message.
        return ""
    return str(value) if isinstance(value, str | int) else ""


def beginning_with(message: Message, receive: Receive) -> Receive:
    """Put back a message that has been read, for the next reader of the body."""
    unread = [message]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again


async def _start_of_body(receive: Receive) -> Message:
    """Read enough of the body to hold a whole cancellation, as one message. If the client hangs up, give that news."""
    body = b""
    while True:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body") or len(body) > _LONGEST_CANCELLATION:
            return {**message, "body": body}


def _admit(scope: Scope) -> Caller:
    with _acting(scope) as actor:
        agent = access.find_external_agent(actor, scope["path_params"]["agent"])
    origin = header(scope, "origin")
    if origin and origin.partition("://")[2] not in (header(scope, "host"), urlsplit(settings.PUBLIC_URL).netloc):
        raise Forbidden("A web page of another origin cannot call this server.")  # As the protocol demands.
    session = _single_header(scope, "Countersign-Session")
    on_behalf_of = _single_header(scope, "Countersign-On-Behalf-Of")
    context = _single_header(scope, "Countersign-Context")
    wait = _wait(scope)
    return Caller(scope, agent, wait, {"session": session, "on_behalf_of": on_behalf_of, "context": _context(context)})


@contextmanager
def _acting(scope: Scope) -> Iterator[Actor]:
    actor = token_holder(scope)
    try:
        yield actor
    except Refusal as refusal:
        access.record_refusal(actor, refusal, "POST agents/<agent>/mcp")
        raise


def _single_header(scope: Scope, name: str) -> str | None:
    """The text of a header that may be sent once, or None if it is absent.

    An empty header does not count as absent: a session's name that is missing by mistake must not join customers.
    """
    times_sent = sum(key == name.lower().encode() for key, _ in scope["headers"])
    if times_sent > 1:
        raise Invalid(f"The header {name} was sent twice.")
    return header_text(scope, name.lower()) if times_sent else None


def _context(text: str | None) -> dict[str, Any] | None:
    if text is None:
        return None
    try:
        parse_arguments(text)
    except ArgumentError as error:
        raise Invalid(f"The header Countersign-Context must be one JSON object. {error}") from None
    return json.loads(text)


def _wait(scope: Scope) -> float:
    """For how many seconds a call may wait for its result, as `?wait=` says."""
    with suppress(ValueError):
        seconds = float(QueryDict(scope["query_string"]).get("wait", DEFAULT_WAIT))
        if 0 <= seconds <= LONGEST_WAIT:
            return seconds
    raise Invalid(f"In the address, wait must be a number of seconds from 0 to {LONGEST_WAIT}.")


def _problem(status: int, detail: str) -> HttpResponse:
    """An error in two shapes at once: MCP clients show a JSON-RPC error, and other programs look for `detail`."""
    body = {"jsonrpc": "2.0", "id": None, "error": {"code": -32600, "message": detail}, "detail": detail}
    return JsonResponse(body, status=status, headers={"WWW-Authenticate": "Bearer"} if status == 401 else None)
