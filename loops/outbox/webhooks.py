"""Write, sign and post a webhook, by the Standard Webhooks scheme."""

import base64
import hmac
import time
from contextlib import closing
from http import HTTPStatus
from typing import Any

from django.conf import settings

from loops import masks
from loops.core import jsontext
from loops.core.vocabulary import Status
from loops.models import Operation
from loops.models.operations import Terms
from loops.outbox import failure, links
from loops.outbox.addresses import Address
from loops.outbox.failure import Undelivered
from loops.outbox.models import Delivery, Event
from loops.providers.failures import retry_after
from loops.providers.limit import Cancellation, Interrupted, Limit

_ABOUT_OUTCOMES = (Event.SETTLED, Event.ENDED, Event.CONTRADICTED, Event.OVERDUE)


@masks.showing()
def compose(delivery: Delivery) -> str:
    task = delivery.task
    data = {"task": task.id, "agent": task.agent, "reference": task.reference or None, "url": task.url or None}
    if delivery.operation:
        data |= _about_operation(delivery, delivery.operation)
    else:
        data |= _about_end(delivery)
    return jsontext.dumps({"type": delivery.event, "timestamp": delivery.created_at.isoformat(), "data": data})


def send(address: Address, delivery: Delivery, message: str) -> None:
    import httpx  # It is slow to import, and most commands never send.

    from loops.providers.connections import NETWORK_ERRORS, connection_to

    body = message.encode()
    headers = {"Content-Type": "application/json", "User-Agent": "countersign", **_signed(delivery.message_id, body)}
    limit = Limit(failure.SECONDS_TO_ANSWER, Cancellation(), meanwhile=lambda: None)
    try:
        request = httpx.Request("POST", address.url, headers=headers, content=body)
        if request.url.userinfo:
            request = next(httpx.BasicAuth(request.url.username, request.url.password).auth_flow(request))
        with connection_to(address.url, limit, reuse=False) as route, closing(route.handle_request(request)) as reply:
            if reply.status_code == HTTPStatus.GONE:
                raise failure.Gone("It answered HTTP 410.")
            if not reply.is_success:
                note = " Redirects are not followed." if reply.is_redirect else ""
                wait = retry_after(reply.headers.get("retry-after", ""))
                raise Undelivered(f"It answered HTTP {reply.status_code}.{note}", wait)
    except Interrupted:
        raise Undelivered(f"It did not answer within {limit.seconds:g} s.") from None
    except NETWORK_ERRORS as error:
        if limit.sent:
            raise Undelivered("It broke off, or did not speak HTTP.") from None
        raise Undelivered(f"No connection could be made: {str(error).rpartition('] ')[2]}.") from None


def _signed(message_id: str, body: bytes) -> dict[str, str]:
    timestamp = str(int(time.time()))
    signed = f"{message_id}.{timestamp}.".encode() + body
    signatures = (
        f"v1,{base64.b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in settings.WEBHOOK_KEYS
    )
    return {"webhook-id": message_id, "webhook-timestamp": timestamp, "webhook-signature": " ".join(signatures)}


def _about_end(delivery: Delivery) -> dict[str, Any]:
    task = delivery.task
    facts = delivery.facts
    answer = None
    if facts["status"] == Status.COMPLETED:
        answer = task.rounds.defer("message", "reasoning").get(number=facts["rounds"]).text
    writes = task.operations.filter(proposal__round__number__lte=facts["rounds"]).order_by("id")
    return {
        "link": links.to_task(task.id),
        "status": facts["status"],
        "stop_reason": facts["stop_reason"],
        "answer": answer,
        "operations": [
            {"id": write.id, "tool": write.tool, "state": write.state, "summary": write.summary, **_books(write, write)}
            for write in writes
        ],
    }


def _books(operation: Operation, terms: Terms) -> dict[str, str | None]:
    return {
        "amount": terms.amount or None,
        "currency": terms.currency or None,
        "service_reference": operation.service_reference or None,
    }


def _about_operation(delivery: Delivery, operation: Operation) -> dict[str, Any]:
    terms = operation.revisions.get(revision=delivery.facts["revision"])
    needs = terms.needed if terms.approvals_needed else ()
    about = {
        "link": links.to_operation(operation.id),
        "operation": operation.id,
        "tool": operation.tool,
        "summary": terms.summary,
        **_books(operation, terms),
        "digest": terms.digest,
        "approvals_needed": terms.approvals_needed,
        "needs": [{"groups": need.groups, "count": need.count} for need in needs],
        "needs_passkey": any(need.passkey for need in needs),
        "on_behalf_of": operation.on_behalf_of or None,
        "expires_at": operation.expires_at.isoformat(),
    }
    if delivery.event in _ABOUT_OUTCOMES:
        about |= _about_outcome(delivery, operation)
    if operation.task.is_session:
        proposal = operation.proposal
        about |= {"call": proposal.gate.pk, "call_id": proposal.call_id, "session": operation.task.session_name}
    return about


def _about_outcome(delivery: Delivery, operation: Operation) -> dict[str, Any]:
    return {
        "state": delivery.facts.get("state", operation.state),
        "accepted_reference": operation.accepted_reference or None,
        "settlement": jsontext.loads(operation.settlement or "null"),
        "late_result": jsontext.loads(operation.late_result or "null"),
    }
