"""An external agent's tools over MCP, on the official SDK. It keeps no state: each request gets a server of its own."""

import asyncio
import json
import time
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.requests import ClientDisconnect, Request

from console.api.calls import call_document
from console.api.waiting import LONGEST_WAIT
from console.external.mcp_route import ASK_AGAIN, CANNOT_TELL, Caller
from console.live.watcher import watcher
from console.server.protocol import Message, Receive, Scope, Send
from console.server.threads import in_thread
from loops.actions import calls
from loops.actions.errors import Invalid, Refusal
from loops.core import jsontext, results, waiting
from loops.core.decoding import text_of
from loops.core.vocabulary import Code
from loops.models import GateCall
from loops.models.db import CONNECTION_LOST, cause_of
from loops.models.transcript import operation_of
from loops.tools.agent import CHECK_REQUEST

_VERSION = version("countersign")
_PROGRESS_SECONDS = 0.5
_FINAL_WORDS = (Code.REJECTED, Code.SENT_BACK, Code.EXPIRED)  # Clients take an error as a cue to try again.
_ADVICE = f"Use {CHECK_REQUEST} with this request_id to learn the result."
_JOINED = "An equal request was made before, so this is the answer to that one. It is not carried out twice."
_ASK_A_PERSON = "If the request_id is right, ask a person to find out."
_UNAVAILABLE = "UNAVAILABLE"
_CHECK_REQUEST = types.Tool(
    name=CHECK_REQUEST,
    description="Get the result of a request that was pending, unknown or not yet finished. It is safe to repeat.",
    input_schema={
        "type": "object",
        "properties": {"request_id": {"type": "string"}},
        "required": ["request_id"],
        "additionalProperties": False,
    },
    annotations=types.ToolAnnotations(read_only_hint=True),
)


async def serve(caller: Caller, scope: Scope, receive: Receive, send: Send) -> None:
    try:
        body = await Request(scope, receive).body()
    except ClientDisconnect:
        return
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    handlers = _Handlers(caller, body)
    server = Server(
        caller.agent.name, version=_VERSION, on_list_tools=handlers.list_tools, on_call_tool=handlers.call_tool
    )
    manager = StreamableHTTPSessionManager(server, stateless=True, max_request_body_size=len(body) + 1)
    async with manager.run():
        await manager.handle_request(scope, receive_again, send)


class _Handlers:
    def __init__(self, caller: Caller, body: bytes) -> None:
        self._caller = caller
        self._body = body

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
        return types.ListToolsResult(tools=[*offered, _CHECK_REQUEST])

    async def call_tool(
        self, context: ServerRequestContext, params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        call = None
        try:
            if params.name == CHECK_REQUEST:
                call, joined = await in_thread(self._find, params.arguments or {}), False
            else:
                call, is_new = await in_thread(self._make, params.name)
                joined = not is_new
            is_fresh_read = call.proposal.kind == "read" and params.name != CHECK_REQUEST
            await _wait(context, call, LONGEST_WAIT if is_fresh_read else self._caller.wait)
            told, is_error = await in_thread(self._answer, call.pk, joined)
            text = jsontext.dumps(told)
        except Refusal as refusal:
            code = Code.INVALID_ARGUMENTS if isinstance(refusal, Invalid) else HTTPStatus(refusal.status).name
            if call or (params.name == CHECK_REQUEST and not isinstance(refusal, Invalid)):
                text = _cannot_tell(code, refusal.detail, call)
            else:
                text = results.refusal(code, refusal.detail).text
            is_error = True
        except CONNECTION_LOST as error:
            text, is_error = _cannot_tell(_UNAVAILABLE, cause_of(error), call), True
        return types.CallToolResult(content=[types.TextContent(text=text)], is_error=is_error)

    def _make(self, tool: str) -> calls.Made:
        """Make the gated call.

        Its arguments are cut from the body as they stand, because the SDK's parser rounds numbers, and accepts a key
        that is given twice.
        """
        given = jsontext.raw_member(text_of(self._body), "params", "arguments")
        new = calls.NewCall(tool, "{}" if given in (None, "null") else str(given), **self._caller.fields)
        with self._caller.acting() as actor:
            return calls.make(actor, self._caller.agent.name, new)

    def _find(self, arguments: dict[str, Any]) -> GateCall:
        if arguments.keys() != {"request_id"} or not isinstance(arguments["request_id"], str):
            raise Invalid(f"{CHECK_REQUEST} takes one argument: request_id, as it was given in a pending answer.")
        session, context = self._caller.fields["session"], self._caller.fields["context"]
        with self._caller.acting() as actor:
            return calls.find_in_session(actor, self._caller.agent.name, arguments["request_id"], session, context)

    def _answer(self, call_id: str, joined: bool) -> tuple[dict[str, Any], bool]:
        """What the model is told of a call, and whether that is marked as an error."""
        with self._caller.acting() as actor:
            call = calls.collect(actor, call_id)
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
        return told, is_error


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
