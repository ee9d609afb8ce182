"""`/agents/NAME/v1/PATH` goes to the agent's upstream, under the upstream's key, and is recorded on the way."""

import asyncio
import logging
import time
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes

from django.http import HttpResponse, JsonResponse
from django.utils import timezone

from console.external import headers
from console.external.incoming import EXPANDABLE, ClientGone, Refused, expanded, on_the_record, whole_body
from console.external.recorder import Recorder, aside
from console.server.protocol import Receive, Scope, Send, header, send_response, while_connected
from console.server.threads import admit, in_thread
from loops.actions import accounts, recording
from loops.actions.errors import Refusal, TooMany
from loops.ingest.proxy import provider_ids
from loops.ingest.proxy.bodies import RECORDED_PATHS, RESPONSES, Ending
from loops.models import Actor
from loops.models.db import CONNECTION_LOST, cause_of
from loops.providers.credentials import MissingCredential, key_in
from loops.providers.scrubbing import StreamScrubber, scrub_error, without

if TYPE_CHECKING:
    from aiohttp import ClientResponse

log = logging.getLogger(__name__)
ROUTE = "agents/<agent>/v1"
_READ_IN_THE_LOOP = 100_000  # So many bytes are looked through more quickly than a thread is woken.
_ROUTES = {("GET", "models"), ("POST", "messages/count_tokens"), *(("POST", path) for path in RECORDED_PATHS)}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 404: "not_found_error", 413: "request_too_large"}
_LONGEST_ERROR = 1_000_000
_LONGEST_RECORDED_REPLY = 64_000_000
_NEW_ID_SECONDS = 1.5  # How long an unknown response's id is waited for: another process may be storing it.
_under_way: set["_Relay"] = set()


async def proxy(scope: Scope, receive: Receive, send: Send) -> None:
    try:
        passage = await _admit(scope, receive)
    except ClientGone:
        return
    except Refusal as refusal:
        await send_response(send, _error(scope, refusal))
    except CONNECTION_LOST as error:
        log.error("a request was not passed on. %s", cause_of(error))
        await send_response(send, _error(scope, Refused(503, f"{cause_of(error)} The token cannot be checked.")))
    else:
        relay = _Relay(scope, send, passage)
        _under_way.add(relay)
        try:
            await while_connected(receive, relay.run())
        finally:
            _under_way.discard(relay)


async def let_finish(seconds: float) -> None:
    """The server is stopping. Wait for the replies that are on their way, and say of the rest who cut them off."""
    give_up_at = time.monotonic() + seconds
    while _under_way and time.monotonic() < give_up_at:
        await asyncio.sleep(0.1)
    for relay in _under_way:
        relay.end("Countersign was stopped before the reply had ended.")


@dataclass
class _Passage:
    """A request that may go to the provider."""

    caller: recording.Caller
    path: str
    token: str
    key: str
    body: bytes
    readable: bytes  # The body, expanded if it can be.

    def scrubbed(self, data: bytes) -> bytes:
        """For the record."""
        return without(without(data, self.token), self.key)


async def _admit(scope: Scope, receive: Receive) -> _Passage:
    path = scope["path_params"]["rest"]
    token, actor, caller = await admit(_authorise, headers.tokens_in(scope["headers"]), scope["path_params"]["agent"])
    if (scope["method"], path) not in _ROUTES:
        known = ", ".join(f"{method} {each}" for method, each in sorted(_ROUTES))
        raise Refused(404, f"The proxy passes on only these: {known}.")
    if token.encode() in unquote_to_bytes(scope["query_string"]):
        raise Refused(400, "The token must not be in the address, which goes to the provider.")
    try:
        key = key_in(caller.agent.api_key_env) if caller.agent.api_key_env else ""
    except MissingCredential as missing:
        raise Refused(502, f"Countersign has no key for the provider. {missing}") from None
    readable = body = await whole_body(receive)
    if encoding := header(scope, "content-encoding"):
        readable = await in_thread(_readable, body, encoding, must_read=path != "chat/completions")
    await _require_own_ids(actor, caller, path, readable, scope["query_string"].decode("latin1"))
    return _Passage(caller, path, token, key, body, readable)


def _authorise(tokens: list[str], agent_name: str) -> tuple[str, Actor, recording.Caller]:
    for token in tokens:
        if actor := accounts.authenticate_token(token, write=aside):
            with on_the_record(actor, ROUTE):
                return token, actor, recording.find_caller(actor, agent_name)
    raise Refused(401, "The API key must be a Countersign token, sent as 'Authorization: Bearer TOKEN' or 'x-api-key'.")


def _readable(body: bytes, encoding: str, must_read: bool) -> bytes:
    try:
        return expanded(body, encoding)
    except Refused:
        if must_read:
            raise
        return b"A body in a Content-Encoding that could not be read."


async def _require_own_ids(actor: Actor, caller: recording.Caller, path: str, body: bytes, query: str) -> None:
    def owns(patient: bool) -> bool:
        with on_the_record(actor, ROUTE):
            return recording.owns(caller, named, patient=patient)

    if path != RESPONSES and len(body) < _READ_IN_THE_LOOP and not provider_ids.may_name_a_file(body, query):
        return
    found = await in_thread(partial(provider_ids.named_in, body, query, is_responses=path == RESPONSES))
    if found is None:
        raise Refused(400, "The body is not JSON, so it cannot be told whose responses or files it names.")
    named, give_up_at = found, time.monotonic() + _NEW_ID_SECONDS
    while named and not await in_thread(owns, time.monotonic() < give_up_at):
        await asyncio.sleep(0.05)


class _Relay:
    def __init__(self, scope: Scope, send: Send, passage: _Passage) -> None:
        self.scope, self.send, self.passage = scope, send, passage
        self.recorder: Recorder | None = None
        self.ending = Ending(timezone.now(), timezone.now())
        self.arrived, self.encoding, self.has_answered = bytearray(), "", False

    async def run(self) -> None:
        from console.external import upstream

        scope, passage = self.scope, self.passage
        if passage.path in RECORDED_PATHS:
            session = passage.scrubbed(header(scope, "countersign-session").encode("latin1")).decode(errors="replace")
            self.recorder = Recorder(passage.caller, passage.path, passage.scrubbed(passage.readable), session.strip())
        sent = headers.for_provider(scope["headers"], passage.token, passage.key)
        request = scope["method"], passage.caller.agent.upstream or "", passage.path, scope["query_string"]
        try:
            async with upstream.exchange(*request, sent, passage.body) as response:
                self.ending.status, self.encoding = response.status, response.headers.get("content-encoding", "")
                request_id = response.headers.get("x-request-id") or response.headers.get("request-id") or ""
                self.ending.request_id = scrub_error(request_id, passage.key)[:200]
                await (self._pass_on(response) if response.status < 300 else self._pass_error(response))
        except Refused as failure:
            self.end(failure.detail)
            if not self.has_answered:  # Otherwise the server drops the connection, and the client sees the cut too.
                await send_response(self.send, await self._named(_error(scope, failure)))
        finally:
            self.end("The client hung up.")

    async def _pass_on(self, response: "ClientResponse") -> None:
        from console.external.upstream import next_piece

        await self._send_head(response.status, headers.for_client(response.raw_headers))
        scrubber = StreamScrubber(self.passage.key)
        while True:
            piece = await next_piece(response)
            if self.recorder and len(self.arrived) < _LONGEST_RECORDED_REPLY:
                self.arrived += piece
            if response.content.at_eof():
                break
            await self.send({"type": "http.response.body", "body": scrubber.feed(piece), "more_body": True})
        self.end()
        if self.passage.path == RESPONSES:
            await in_thread(provider_ids.remember, self.ending.body, self.passage.caller.account)
        await self.send({"type": "http.response.body", "body": scrubber.feed(piece, is_last=True)})

    async def _pass_error(self, response: "ClientResponse") -> None:
        """Read whole, since it may quote the key, and recorded first: whoever gets it will look at the page."""
        while len(self.arrived) < _LONGEST_ERROR and (piece := await response.content.readany()):
            self.arrived += piece
        body, head = bytes(self.arrived), headers.for_client(response.raw_headers)
        text = self._plain_reply().decode(errors="surrogateescape")
        scrubbed = await in_thread(scrub_error, text, self.passage.key)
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
        head = [(name, without(value, self.passage.key)) for name, value in head]
        if self.recorder and (task_id := await self.recorder.task_id()):
            head.append((b"countersign-task", task_id.encode()))
        self.has_answered = True
        await self.send({"type": "http.response.start", "status": status, "headers": head})

    async def _named(self, response: HttpResponse) -> HttpResponse:
        if self.recorder and (task_id := await self.recorder.task_id()):
            response["Countersign-Task"] = task_id
        return response

    def end(self, fault: str = "") -> None:
        if self.recorder and not self.recorder.has_ended:
            self.ending.fault, self.ending.body = fault, self.passage.scrubbed(self._plain_reply())
            self.recorder.end(self.ending)

    def _plain_reply(self) -> bytes:
        """A provider may compress its reply though it was asked not to."""
        try:
            return expanded(bytes(self.arrived), self.encoding, limit=_LONGEST_RECORDED_REPLY, may_be_cut=True)
        except Refusal:
            return b"The provider's reply is in a Content-Encoding that could not be read."


def _error(scope: Scope, refusal: Refusal) -> HttpResponse:
    """In the shape of the API that was called."""
    status, path = refusal.status, scope["path_params"]["rest"]
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    error = {"type": kind, "message": refusal.detail}
    wait = {"Retry-After": str(refusal.retry_after)} if isinstance(refusal, TooMany) else None
    if path.startswith("messages") or header(scope, "anthropic-version"):
        return JsonResponse({"type": "error", "error": error}, status=status, headers=wait)
    return JsonResponse({"error": error | {"param": None, "code": None}}, status=status, headers=wait)
