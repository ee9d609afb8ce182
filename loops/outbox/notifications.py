"""Tell approvers, through Apprise, that something waits for them."""

import logging
import re
import unicodedata
from typing import Any

from django.utils.timesince import timeuntil

from loops import masks
from loops.core.vocabulary import State
from loops.models.review import Review
from loops.outbox import failure, links
from loops.outbox.addresses import Address
from loops.outbox.failure import Undelivered
from loops.outbox.models import Delivery, Event

_LONGEST_SUMMARY = 300
# What some chat service reads as a mention, markup, an entity, an emoji's name or a link's scheme.
_ACTIVE = re.compile(r"[@#<>\[\]{}*_~`|\\]|&(?=\w+;)|:(?=//|[a-z+])", re.IGNORECASE)
_DOT_OF_A_HOST = re.compile(r"(?<=\w)\.(?=[^\W\d]{2})")
_TO_FULL_WIDTH = ord("＠") - ord("@")


@masks.showing()
def compose(delivery: Delivery) -> str | None:
    """Write the message, or return None if nobody needs to act on it any more."""
    operation = delivery.operation
    assert operation
    if delivery.event == Event.OUTCOME_UNKNOWN:
        wanted = operation.state == State.UNKNOWN
        call_to_act = "It was sent, and nobody knows whether it happened."
    elif delivery.event == Event.SETTLED:
        wanted = operation.is_unacknowledged
        call_to_act = "It failed after it was accepted."
    elif delivery.event == Event.CONTRADICTED:
        wanted = operation.is_unacknowledged
        call_to_act = "Its tool's late result disagrees with how it was settled."
    elif delivery.event == Event.OVERDUE:
        wanted = operation.is_overdue
        call_to_act = "It was accepted, and should have finished by now."
    else:
        is_present = delivery.event == Event.ESCALATED or operation.revision == delivery.facts["revision"]
        wanted = operation.state == State.PENDING and is_present
        lead = "It has changed, and is asked again. " if operation.is_asked_again or operation.edited else ""
        quorum = Review(operation).quorum
        if quorum.named_groups or quorum.needs_passkey:
            lead += f"It needs {quorum.still_needed}. "
        call_to_act = f"{lead}It expires in {timeuntil(operation.expires_at)}."
    summary = inert(operation.summary)
    if operation.amount:
        summary += f"\nAmount: {operation.amount_in_words}"
    if operation.task.reference:
        summary += f"\nReference: {inert(operation.task.reference)}"
    if operation.service_reference:
        summary += f"\nService reference: {inert(operation.service_reference)}"
    # Our own words come first: at the start of a line, more characters count as markup.
    return f"Request: {summary}\n{call_to_act}\n{links.to_operation(operation.id)}" if wanted else None


def inert(text: str) -> str:
    """Return the text as one short line that reads the same, but mentions nobody and links to nothing.

    Each chat service escapes in its own way, so active characters are replaced with ones that look like them.
    """
    line = "".join("�" if unicodedata.category(c) in ("Cc", "Cf", "Cs") else c for c in " ".join(text.split()))
    if len(line) > _LONGEST_SUMMARY:
        line = f"{line[: _LONGEST_SUMMARY - 1]}…"
    line = _ACTIVE.sub(lambda found: chr(ord(found[0]) + _TO_FULL_WIDTH), line)
    return _DOT_OF_A_HOST.sub("\N{ONE DOT LEADER}", line)


def send(address: Address, delivery: Delivery, message: str) -> None:
    title = f"{Event(delivery.event).label} ({delivery.task.agent})"
    kind = "info" if delivery.event == Event.APPROVAL_NEEDED else "warning"
    seconds = failure.SECONDS_TO_ANSWER
    with _service(address).notify(message, title, kind, body_format="text", timeout=seconds) as result:
        if result.timeout_count:
            raise Undelivered(f"It did not answer within {seconds:g} s.")
        if not result:
            # Apprise's own words may quote the address, so only a status is taken from them.
            status = re.search(r"error=(\d{3})\b", " ".join(entry.message for entry in result.logs()))
            raise Undelivered(f"It answered HTTP {status[1]}." if status else "It was out of reach, or refused this.")


def is_usable(address: Address) -> bool:
    return len(_service(address)) == 1


def _service(address: Address) -> Any:
    import apprise

    logging.getLogger("apprise").propagate = False
    service = apprise.Apprise(asset=apprise.AppriseAsset(app_id="Countersign", http_redirects=False))
    service.add([address.url])
    return service
