"""What an auditor does: verify, and take copies. Each copy is logged before its first byte."""

import threading
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from loops.actions import access
from loops.actions.errors import Conflict
from loops.audit import checkpoints, extracts, history, signing
from loops.audit import log as audit
from loops.audit import verify as verifier
from loops.audit.models import Verification
from loops.models import Actor, Operation, Right
from loops.models.db import writing

_AT_ONCE = 500
_verifying = threading.Lock()


def verify(actor: Actor) -> Verification:
    access.require(actor, Right.AUDIT)
    if not _verifying.acquire(blocking=False):
        raise Conflict("A verification is already running. Its result will be on the audit page shortly.")
    try:
        return verifier.verify()
    finally:
        _verifying.release()


def export_operations(actor: Actor, **filters: Any) -> Iterator[Operation]:
    """Newest first. The filters are those of `history.matching`."""
    _record_export(actor, "csv", filters["since"], filters["until"])
    return _in_batches(filters)


def export_bundle(actor: Actor, since: datetime | None, until: datetime | None) -> Iterator[str]:
    _require_key(actor)
    _record_export(actor, "bundle", since, until)
    return extracts.bundle(since, until)


def checkpoint(actor: Actor) -> str:
    _require_key(actor)
    return checkpoints.signed(checkpoints.present_head())


def public_key(actor: Actor) -> str:
    _require_key(actor)
    return signing.public_pem(checkpoints.signing_key().public_key())


def _require_key(actor: Actor) -> None:
    access.require(actor, Right.AUDIT)
    try:
        checkpoints.signing_key()
    except signing.Unverified as error:
        raise Conflict(f"The signing key cannot be used. {error}") from None


def _record_export(actor: Actor, form: str, since: datetime | None, until: datetime | None) -> None:
    access.require(actor, Right.AUDIT)
    with writing():
        audit.record("audit.export", actor, format=form, since=since, until=until)


def _in_batches(filters: dict[str, Any]) -> Iterator[Operation]:
    found, last = history.matching(**filters), None
    while batch := history.newest(found, _AT_ONCE, last):
        yield from batch
        last = batch[-1]
