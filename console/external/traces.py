"""`POST /v1/traces`: OTLP over HTTP, with the replies of its specification."""

import logging

from django.http import HttpResponse

from console.external.incoming import ClientGone, Refused, bearer, expanded, header_text, on_the_record, whole_body
from console.server.protocol import Receive, Scope, Send, header, send_response
from console.server.threads import admit
from loops.actions import accounts, recording
from loops.actions.errors import Refusal, TooMany
from loops.ingest.traces import otlp
from loops.models import Actor
from loops.models.db import CONNECTION_LOST, cause_of
from loops.providers.scrubbing import without

log = logging.getLogger(__name__)
JSON, PROTOBUF = "application/json", "application/x-protobuf"
ROUTE = "v1/traces"
# gRPC's code for each HTTP status. Any other status gets 3, INVALID_ARGUMENT.
_RPC_CODES = {401: 16, 403: 7, 405: 12, 413: 8, 429: 8, 503: 14}


async def take_traces(scope: Scope, receive: Receive, send: Send) -> None:
    media_type = header(scope, "content-type").partition(";")[0].strip().lower()
    is_json = media_type == JSON
    try:
        if scope["method"] != "POST":
            raise Refused(405, "Send traces with POST.")
        token = bearer(header(scope, "authorization"))
        actor = await admit(_admit, token)
        if media_type not in (JSON, PROTOBUF):
            raise Refused(415, f"The Content-Type must be {PROTOBUF} or {JSON}.")
        body = await whole_body(receive)
        response = await admit(_accept, actor, token, scope, body, is_json)
    except ClientGone:
        return
    except Refusal as refusal:
        response = _refusal(refusal, is_json)
    except CONNECTION_LOST as error:
        log.error("spans were not taken. %s", cause_of(error))
        response = _refusal(Refused(503, cause_of(error)), is_json)
    await send_response(send, response)


def _admit(token: str) -> Actor:
    actor = accounts.authenticate_token(token)
    if actor is None:
        raise Refused(401, "Send a Countersign token as 'Authorization: Bearer TOKEN'.")
    with on_the_record(actor, ROUTE):
        recording.require_room_for_spans(actor)
    return actor


def _accept(actor: Actor, token: str, scope: Scope, body: bytes, is_json: bool) -> HttpResponse:
    # Instrumentation may capture the token among a client's settings. It is overwritten with as many bytes, since
    # protobuf stores the length of each value.
    body = without(expanded(body, header(scope, "content-encoding")), token)
    try:
        received, rejected = otlp.read(body, is_json)
    except otlp.Malformed as fault:
        raise Refused(400, str(fault)) from None
    except otlp.TooMuch as fault:
        raise Refused(413, str(fault)) from None
    with on_the_record(actor, ROUTE):
        recording.accept_spans(actor, received, header_text(scope, "countersign-team").strip()[:80])
    return _reply(200, otlp.acknowledgement(rejected, is_json), is_json)


def _refusal(refusal: Refusal, is_json: bool) -> HttpResponse:
    body = otlp.refusal(_RPC_CODES.get(refusal.status, 3), refusal.detail, is_json)
    response = _reply(refusal.status, body, is_json)
    if refusal.status in (429, 503):
        response["Retry-After"] = refusal.retry_after if isinstance(refusal, TooMany) else 5
    elif refusal.status == 401:
        response["WWW-Authenticate"] = "Bearer"
    elif refusal.status == 405:
        response["Allow"] = "POST"
    return response


def _reply(status: int, body: bytes, is_json: bool) -> HttpResponse:
    return HttpResponse(body, JSON if is_json else PROTOBUF, status)
