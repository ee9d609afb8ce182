"""An external agent's tools over MCP, on the official SDK. Each request gets a server of its own."""

import asyncio
import base64
import json
import logging
import secrets
import time
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NamedTuple

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import ClientDisconnect, Request

from console.api.calls import call_document
from console.api.waiting import LONGEST_WAIT
from console.external.mcp_route import ASK_AGAIN, CANCELLED, CANNOT_TELL, Caller, beginning_with, member
from console.live.watcher import watcher
from console.server.protocol import Message, Receive, Scope, Send, header
from console.server.threads import in_thread
from loops.actions import calls, mcp_requests
from loops.actions.errors import Invalid, Refusal
from loops.core import jsontext, results, waiting
from loops.core.decoding import text_of
from loops.core.vocabulary import Code
from loops.models import GateCall
from loops.models.db import CONNECTION_LOST, cause_of
from loops.models.transcript import operation_of
from loops.tools.agent import CHECK_REQUEST

log = logging.getLogger(__name__)
_VERSION = version("countersign")
_PROGRESS_SECONDS = 0.5
# Clients take an error as a cue to try again.
_FINAL_WORDS = (Code.REJECTED, Code.SENT_BACK, Code.EXPIRED, Code.NOT_RUN)
_CANCEL_REQUEST = "cancel_request"
_WITHDRAWN = "The request is withdrawn, and will not be carried out."
_TOO_LATE = "Nothing was withdrawn: the request had already been sent, or had ended. See result for how it stands."
_ADVICE = f"Use {CHECK_REQUEST} with this request_id to learn the result."
_JOINED = "An equal request was made before, so this is the answer to that one. It is not carried out twice."
_ASK_A_PERSON = "If the request_id is right, ask a person to find out."
_UNAVAILABLE = "UNAVAILABLE"
_TAKES_REQUEST_ID = {
    "type": "object",
    "properties": {"request_id": {"type": "string"}},
    "required": ["request_id"],
    "additionalProperties": False,
}
_ADDED_TOOLS = [
    types.Tool(
        name=CHECK_REQUEST,
        description="Get the result of a request that was pending, unknown or not yet finished. It is safe to repeat.",
        input_schema=_TAKES_REQUEST_ID,
        annotations=types.ToolAnnotations(read_only_hint=True),
    ),
    types.Tool(
        name=_CANCEL_REQUEST,
        description="Withdraw a pending request that is no longer wanted. One that was already sent is not undone.",
        input_schema=_TAKES_REQUEST_ID,
        annotations=types.ToolAnnotations(read_only_hint=False, destructive_hint=False, idempotent_hint=True),
    ),
]


async def serve(caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
    try:
        body = await Request(scope, receive).body()
    except ClientDisconnect:
        return
    method = member(body, "method")
    if method == "initialize":
        send = _naming_the_connection(send)
    elif method == CANCELLED:
        await in_thread(_note_cancelled, caller, member(body, "params", "requestId"))
    handlers = _Handlers(caller, body)
    server = Server(
        caller.agent.name, version=_VERSION, on_list_tools=handlers.list_tools, on_call_tool=handlers.call_tool
    )
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=len(body) + 1)
    async with manager.run():
        await manager.handle_request(scope, beginning_with({"type": "http.request", "body": body}, receive), send)


def _naming_the_connection(send: Send) -> Send:
    """Give the client an `Mcp-Session-Id`, which it sends back with each request.

    Every client numbers its requests from the start, so this tells whose request a cancellation means. Nothing is
    stored under it, and it has nothing to do with the gate's sessions.
    """

    async def send_with_name(message: Message) -> None:
        if message["type"] == "http.response.start":
            message["headers"] = [*message["headers"], (b"mcp-session-id", secrets.token_hex(16).encode())]
        await send(message)

    return send_with_name


def _request_name(caller: Caller, request_id: object) -> str:
    connection = header(caller.scope, "mcp-session-id")
    return json.dumps([caller.agent.name, caller.fields["session"], connection, str(request_id)])


def _note_cancelled(caller: Caller, request_id: str) -> None:
    try:
        with caller.acting() as actor:
            mcp_requests.note_cancelled(actor, _request_name(caller, request_id))
    except (Refusal, *CONNECTION_LOST) as error:  # A notification has no answer, and is never sent again.
        log.error("agent=%s: an MCP client's cancellation was lost (%s)", caller.agent.name, type(error).__name__)


class _Answer(NamedTuple):
    told: dict[str, Any]
    is_error: bool
    pictures: list[types.ImageContent]


class _Handlers:
    def __init__(self, caller: Caller, body: bytes) -> None:
        self._caller = caller
        self._body = body
        # An agent may have a `cancel_request` of its own, which then keeps the name.
        self._added = {tool.name: tool for tool in _ADDED_TOOLS if tool.name not in caller.agent.tools}

    async def list_tools(self, *_: object) -> types.ListToolsResult:
        offered = (
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=json.loads(jsontext.dumps(tool.spec.parameters)),  # The SDK writes a Decimal as text.
                annotations=types.ToolAnnotations(read_only_hint=tool.kind == "read"),
            )
            for tool in calls.mcp_agent(self._caller.agent).tools.values()
        )
        return types.ListToolsResult(tools=[*offered, *self._added.values()])

    async def call_tool(
        self, context: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        call = None
        is_added = params.name in self._added
        request = _request_name(self._caller, context.request_id)
        try:
            if is_added:
                call, joined = await in_thread(self._find, params.name, params.arguments or {}), False
            else:
                call, is_new = await in_thread(self._make, params.name)
                joined = not is_new
            if is_added and params.name == _CANCEL_REQUEST:
                answer = await in_thread(self._withdraw, call.pk, request)
            else:
                is_fresh_read = call.proposal.kind == "read" and not is_added
                await _wait(context, call, LONGEST_WAIT if is_fresh_read else self._caller.wait)
                answer = await in_thread(self._answer, call.pk, request, joined)
        except Refusal as refusal:
            code = Code.INVALID_ARGUMENTS if isinstance(refusal, Invalid) else HTTPStatus(refusal.status).name
            if call or (is_added and not isinstance(refusal, Invalid)):
                text = _cannot_tell(code, refusal.detail, call)
            else:
                text = results.refusal(code, refusal.detail).text
            return _error_result(text)
        except CONNECTION_LOST as error:
            return _error_result(_cannot_tell(_UNAVAILABLE, cause_of(error), call))
        told = types.TextContent(text=jsontext.dumps(answer.told))
        return types.CallToolResult(content=[told, *answer.pictures], is_error=answer.is_error)

    def _make(self, tool: str) -> calls.Made:
        """Make the gated call.

        Its arguments are cut from the body as they stand, because the SDK's parser rounds numbers, and accepts a key
        that is given twice.
        """
        given = jsontext.raw_member(text_of(self._body), "params", "arguments")
        new = calls.NewCall(tool, "{}" if given in (None, "null") else str(given), **self._caller.fields)
        with self._caller.acting() as actor:
            return calls.make(actor, self._caller.agent.name, new)

    def _find(self, tool: str, arguments: dict[str, Any]) -> GateCall:
        if arguments.keys() != {"request_id"} or not isinstance(arguments["request_id"], str):
            raise Invalid(f"{tool} takes one argument: request_id, as it was given in a pending answer.")
        session, context = self._caller.fields["session"], self._caller.fields["context"]
        with self._caller.acting() as actor:
            return calls.find_in_session(actor, self._caller.agent.name, arguments["request_id"], session, context)

    def _withdraw(self, call_id: str, request: str) -> _Answer:
        """Withdraw the call. Its own result stands apart, or a paid refund's "ok" would read as "withdrawn"."""
        with self._caller.acting() as actor:
            calls.cancel(actor, call_id)
        result = self._answer(call_id, request).told
        if result.get("ok") is False and result["error"]["code"] == Code.NOT_RUN:
            told = {"withdrawn": True, "message": _WITHDRAWN}
        else:
            told = {"withdrawn": False, "message": _TOO_LATE, "result": result}
        return _Answer(told, is_error=False, pictures=[])

    def _answer(self, call_id: str, request: str, joined: bool = False) -> _Answer:
        """What the model is told of a call."""
        with self._caller.acting() as actor:
            call = mcp_requests.collect(actor, call_id, request)
        document, operation = call_document(call), operation_of(call.proposal)
        told = document["result"]
        if told is None:
            is_running = call.proposal.kind == "read" or (operation and operation.dispatched_at)
            told = waiting.no_result_yet(document, waiting.UNDER_WAY if is_running else waiting.NOT_YET, _ADVICE)
        elif document["settlement"]:
            told = _how_it_ended(told, document["settlement"])
        is_error = told.get("ok") is False and document["code"] not in _FINAL_WORDS
        if joined:
            told = told | {"joined": _JOINED}
        pictures = [
            types.ImageContent(data=base64.b64encode(picture.data).decode(), mime_type=picture.media_type)
            for picture in (call.proposal.pictures.order_by("pk") if told.get("ok") else ())
        ]
        return _Answer(told, is_error, pictures)


def _error_result(text: str) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=text)], is_error=True)


def _how_it_ended(acceptance: dict[str, Any], settlement: dict[str, Any]) -> dict[str, Any]:
    """A model reads only this answer, so the end of an accepted write takes the place of "not finished yet"."""
    edit = {name: acceptance[name] for name in ("edited_arguments", "note") if name in acceptance}
    return settlement | edit


def _cannot_tell(code: str, cause: str, call: GateCall | None) -> str:
    """An answer that says that the outcome is not known.

    It never has `ok: false`, which would say that the call did not happen: the write may have been stored, and even
    paid.
    """
    known = {"request_id": call.pk} if call else {}
    if call:
        advice = _ADVICE
    elif code == _UNAVAILABLE:
        advice = ASK_AGAIN
    else:
        advice = _ASK_A_PERSON
    return jsontext.dumps({"status": "unknown", "code": code, **known, "message": f"{cause} {CANNOT_TELL} {advice}"})


async def _wait(context: ServerRequestContext, call: GateCall, seconds: float) -> None:
    """Wait for the call's result, and report progress meanwhile, which keeps a client from giving up."""
    if not seconds:
        return
    began = time.monotonic()
    news = asyncio.create_task(watcher.until(call.proposal.task_id, lambda: calls.has_result(call.pk), seconds))
    try:
        while True:
            done, _ = await asyncio.wait([news], timeout=_PROGRESS_SECONDS)
            if done:
                return
            await context.session.report_progress(round(time.monotonic() - began, 1), message="Waiting for the result.")
    finally:
        news.cancel()
