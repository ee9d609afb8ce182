"""The recording proxy: `/agents/NAME/v1/PATH` is passed to the agent's provider, and is recorded on the way.

A request is first admitted. Its token must allow the agent, and it may name nothing that the provider keeps for another
account. A `_Relay` then sends it on with the provider's key in place of the token, and passes the reply back piece by
piece.

The client never sees the key, the provider never sees the token, and neither is stored. Recording happens beside the
relay, in `recorder`, so that a failure to record cannot fail the request.
"""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes, urlsplit

from django.http import HttpResponse, JsonResponse
from django.utils import timezone

from console.external import headers
from console.external.incoming import EXPANDABLE, ClientGone, Refused, expanded, header_text, on_the_record, whole_body
from console.external.proxy_routes import Route, find_route
from console.external.recorder import Recorder, in_background
from console.server.protocol import Receive, Scope, Send, header, send_response, while_connected
from console.server.threads import admit, in_thread
from loops.actions import accounts, recording
from loops.actions.errors import Refusal, TooMany
from loops.ingest.proxy import provider_ids
from loops.ingest.proxy.bodies import RESPONSES, Ending
from loops.models import Actor
from loops.models.db import CONNECTION_LOST, cause_of
from loops.providers.credentials import MissingCredential, key_in
from loops.providers.scrubbing import StreamScrubber, scrub_error, without

if TYPE_CHECKING:
    from aiohttp import ClientResponse

log = logging.getLogger(__name__)
ROUTE = "agents/<agent>/v1"
_READ_IN_THE_LOOP = 100_000  # A smaller body is searched on the event loop, which is quicker than waking a thread.
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
_LONGEST_ERROR = 1_000_000
_LONGEST_RECORDED_REPLY = 64_000_000
_NEW_ID_SECONDS = 1.5  # How long an unknown response's id is waited for: another process may be storing it.
_under_way: set["_Relay"] = set()


async def proxy(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        admitted = await _admit(scope, receive)
    except ClientGone:
        return
    except Refusal as refusal:
        await send_response(send, _error(scope, refusal))
    except CONNECTION_LOST as error:
        log.error("a request was not passed on. %s", cause_of(error))
        await send_response(send, _error(scope, Refused(503, f"{cause_of(error)} The token cannot be checked.")))
    else:
        relay = _Relay(scope, send, admitted)
        _under_way.add(relay)
        try:
            await while_connected(receive, relay.run())
        finally:
            _under_way.discard(relay)


async def let_finish(seconds: float) -> None:
    """Wait for the replies that are on their way while the server stops, and record the rest as cut off by us."""
    give_up_at = time.monotonic() + seconds
    while _under_way and time.monotonic() < give_up_at:
        await asyncio.sleep(0.1)
    for relay in _under_way:
        relay.end("Countersign was stopped before the reply had ended.")


@dataclass
class _Admitted:
    """A request that may go to the provider."""

    caller: recording.Caller
    route: Route
    token: str
    key: str
    body: bytes
    readable: bytes  # The body, expanded if it can be.

    def scrubbed(self, data: bytes) -> bytes:
        """The data without the token or the key, fit to be stored."""
        return without(without(data, self.token), self.key)


async def _admit(scope: Scope, receive: Receive) -> _Admitted:
    token, actor, caller = await admit(_authorise, headers.tokens_in(scope["headers"]), scope["path_params"]["agent"])
    route = find_route(scope["method"], scope["path_params"]["rest"])
    if token in route.path or token.encode() in unquote_to_bytes(scope["query_string"]):
        raise Refused(400, "The token must not be in the address, which goes to the provider.")
    try:
        key = key_in(caller.agent.api_key_env) if caller.agent.api_key_env else ""
    except MissingCredential as missing:
        raise Refused(502, f"Countersign has no key for the provider. {missing}") from None
    readable = body = await whole_body(receive)
    if encoding := header(scope, "content-encoding"):
        readable = await in_thread(expanded, body, encoding)  # One that we cannot read could name anyone's file.
    await _require_own_ids(actor, caller, route, readable, scope["query_string"].decode("latin1"))
    return _Admitted(caller, route, token, key, body, readable)


def _authorise(tokens: list[str], agent_name: str) -> tuple[str, Actor, recording.Caller]:
    for token in tokens:
        if actor := accounts.authenticate_token(token, write=in_background):
            with on_the_record(actor, ROUTE):
                return token, actor, recording.find_caller(actor, agent_name)
    raise Refused(401, "The API key must be a Countersign token, sent as 'Authorization: Bearer TOKEN' or 'x-api-key'.")


async def _require_own_ids(actor: Actor, caller: recording.Caller, route: Route, body: bytes, query: str) -> None:
    """Refuse a request that names another account's response, conversation, file or container."""

    def owns(patient: bool) -> bool:
        with on_the_record(actor, ROUTE):
            return recording.owns(caller, named, patient=patient)

    if not route.is_responses_api and len(body) < _READ_IN_THE_LOOP and not provider_ids.may_name_a_file(body, query):
        return
    found = await in_thread(partial(provider_ids.named_in, body, query, is_responses=route.is_responses_api))
    if found is None:
        raise Refused(400, "The body is not JSON, so it cannot be told whose responses or files it names.")
    named = found
    named.add(response=route.response, conversation=route.conversation)
    give_up_at = time.monotonic() + _NEW_ID_SECONDS
    while named and not await in_thread(owns, time.monotonic() < give_up_at):
        await asyncio.sleep(0.05)


class _Relay:
    """Sends one request to the provider, passes its reply to the client, and keeps a copy for the recorder."""

    def __init__(self, scope: Scope, send: Send, admitted: _Admitted) -> None:
        self.scope, self.send, self.admitted = scope, send, admitted
        self.recorder: Recorder | None = None
        self.ending = Ending(timezone.now(), timezone.now())
        self.arrived = bytearray()  # The reply's body so far.
        self.encoding = ""  # The reply's Content-Encoding.
        self.has_answered = False  # Whether the client has been sent a status.

    async def run(self) -> None:
        from console.external import upstream

        scope, admitted = self.scope, self.admitted
        path = admitted.route.path
        if admitted.route.is_recorded:
            session = admitted.scrubbed(header_text(scope, "countersign-session").encode()).decode()
            self.recorder = Recorder(admitted.caller, path, admitted.scrubbed(admitted.readable), session.strip())
        sent = headers.for_provider(scope["headers"], admitted.token, admitted.key)
        base, query = admitted.caller.agent.upstream or "", scope["query_string"]
        if _is_for_anthropic(scope) and not urlsplit(base).path.strip("/"):
            path = f"v1/{path}"  # Anthropic's SDK adds this to a base URL, so people give one without it.
        try:
            async with upstream.exchange(scope["method"], base, path, query, sent, admitted.body) as response:
                self.ending.status = response.status
                self.encoding = response.headers.get("content-encoding", "")
                request_id = response.headers.get("x-request-id") or response.headers.get("request-id") or ""
                self.ending.request_id = scrub_error(request_id, admitted.key)[:200]
                if response.status < 300:
                    await self._pass_on(response)
                else:
                    await self._pass_error(response)
        except Refused as failure:
            self.end(failure.detail)
            if not self.has_answered:  # Otherwise the server drops the connection, and the client sees the cut too.
                await send_response(self.send, await self._with_task_id(_error(scope, failure)))
        finally:
            self.end("The client hung up.")

    async def _pass_on(self, response: "ClientResponse") -> None:
        """Pass a reply on as it comes.

        It is handed to the recorder before its last piece is sent, so that the client's next request cannot overtake
        it.
        """
        from console.external.upstream import next_piece

        await self._send_head(response.status, headers.for_client(response.raw_headers))
        scrubber = StreamScrubber(self.admitted.key)
        route = self.admitted.route
        gives_ids = route.makes_conversation or route.is_compaction or route.fetches_response
        while True:
            piece = await next_piece(response)
            if (self.recorder or gives_ids) and len(self.arrived) < _LONGEST_RECORDED_REPLY:
                self.arrived += piece
            if response.content.at_eof():
                break
            await self.send({"type": "http.response.body", "body": scrubber.feed(piece), "more_body": True})
        self.end()
        if route.path == RESPONSES:
            await in_thread(provider_ids.remember, self.ending.body, self.admitted.caller.account)
        elif gives_ids:
            await in_thread(self._store_ids)
        await self.send({"type": "http.response.body", "body": scrubber.feed(piece, is_last=True)})

    def _store_ids(self) -> None:
        """Make what an unrecorded reply gave out the account's own, so that its next request may name it."""
        route, account = self.admitted.route, self.admitted.caller.account
        try:
            if route.makes_conversation:
                provider_ids.store_conversation(self._plain_reply(), account)
            elif route.is_compaction:
                provider_ids.store_compaction(self._plain_reply(), account)
            else:  # A response that ran in the background had no items yet when it was recorded.
                provider_ids.store_response(self._plain_reply(), account)
        except CONNECTION_LOST as error:
            log.error("the ids in a reply were not stored. %s", cause_of(error))

    async def _pass_error(self, response: "ClientResponse") -> None:
        """Pass an error on, once it has been read whole and recorded.

        It is read whole because it may quote the key. It is recorded first because whoever gets it will look at the
        task's page.
        """
        while len(self.arrived) < _LONGEST_ERROR:
            piece = await response.content.readany()
            if not piece:
                break
            self.arrived += piece
        body, head = bytes(self.arrived), headers.for_client(response.raw_headers)
        text = self._plain_reply().decode(errors="surrogateescape")
        scrubbed = await in_thread(scrub_error, text, self.admitted.key)
        if scrubbed != text or not response.content.at_eof() or self.encoding.strip().lower() not in EXPANDABLE:
            body = scrubbed.encode(errors="surrogateescape")
            head = [(name, value) for name, value in head if name not in (b"content-encoding", b"content-length")]
            self.arrived, self.encoding = bytearray(body), ""
        self.end()
        if self.recorder:
            await self.recorder.stored()
        await self._send_head(response.status, head)
        await self.send({"type": "http.response.body", "body": body})

    async def _send_head(self, status: int, head: headers.Headers) -> None:
        head = [(name, without(value, self.admitted.key)) for name, value in head]
        if task_id := await self._task_id():
            head.append((b"countersign-task", task_id.encode()))
        self.has_answered = True
        await self.send({"type": "http.response.start", "status": status, "headers": head})

    async def _with_task_id(self, response: HttpResponse) -> HttpResponse:
        if task_id := await self._task_id():
            response["Countersign-Task"] = task_id
        return response

    async def _task_id(self) -> str:
        return await self.recorder.task_id() if self.recorder else ""

    def end(self, fault: str = "") -> None:
        """Give the recorder what has arrived. `fault` says why that is not all. Only the first call counts."""
        if self.recorder and not self.recorder.has_ended:
            self.ending.fault, self.ending.body = fault, self.admitted.scrubbed(self._plain_reply())
            self.recorder.end(self.ending)

    def _plain_reply(self) -> bytes:
        """The reply's body so far, expanded: a provider may compress it though it was asked not to."""
        try:
            return expanded(bytes(self.arrived), self.encoding, limit=_LONGEST_RECORDED_REPLY, may_be_cut=True)
        except Refusal:
            return b"The provider's reply is in a Content-Encoding that could not be read."


def _is_for_anthropic(scope: Scope) -> bool:
    return scope["path_params"]["rest"].startswith("messages") or bool(header(scope, "anthropic-version"))


def _error(scope: Scope, refusal: Refusal) -> HttpResponse:
    """A refusal in the shape of the API that was called, so that its SDK shows the message."""
    status = refusal.status
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    error = {"type": kind, "message": refusal.detail}
    wait = {"Retry-After": str(refusal.retry_after)} if isinstance(refusal, TooMany) else None
    if _is_for_anthropic(scope):
        return JsonResponse({"type": "error", "error": error}, status=status, headers=wait)
    return JsonResponse({"error": error | {"param": None, "code": None}}, status=status, headers=wait)
