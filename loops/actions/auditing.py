"""What an auditor does: verify, and take copies. Each copy is logged before its first byte."""

import threading
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

from loops.actions import access
from loops.actions.accounts import USERNAME
from loops.actions.errors import Conflict, Invalid
from loops.audit import checkpoints, extracts, history, signing
from loops.audit import log as audit
from loops.audit import verify as verifier
from loops.audit.models import Verification
from loops.models import Actor, Operation, Right, Task
from loops.models.db import writing
from loops.models.lookups import ID, reads_as
from loops.search import finding
from loops.search.terms import Query

MOST_TASKS_NAMED = 500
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


def find_operations(actor: Actor, *, q: str = "", **filters: Any) -> history.Selection:
    """`q` is an id, a reference, or words such as an order's number. The rest are those of `history.matching`."""
    access.require(actor, Right.AUDIT)
    return history.matching(named=_among(_named_by(q)) if q else None, **filters)


def export_operations(actor: Actor, *, q: str = "", **filters: Any) -> Iterator[Operation]:
    """Newest first, of what `find_operations` selects."""
    access.require(actor, Right.AUDIT)
    ids = _named_by(q) if q else None
    # The log holds no content. So it gets the ids that words led to, and of other filters only what could be a name.
    logged = {
        name: value if isinstance(value, bool) or USERNAME.fullmatch(value) else "(not a name)"
        for name, value in filters.items()
        if value and name not in ("since", "until")
    }
    logged |= {} if ids is None else {"ids": ids}
    _record_export(actor, "csv", filters["since"], filters["until"], filters=logged)
    return _in_batches(history.matching(named=None if ids is None else _among(ids), **filters).operations)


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


def _record_export(actor: Actor, form: str, since: datetime | None, until: datetime | None, **more: Any) -> None:
    access.require(actor, Right.AUDIT)
    with writing():
        audit.record("audit.export", actor, format=form, since=since, until=until, **more)


def _named_by(text: str) -> list[str]:
    """The ids of tasks, or of one operation."""
    if ID.fullmatch(text.lower()):
        return [text.lower()]
    referred = Task.objects.filter(reads_as("reference", text)).values_list("pk", flat=True)[: MOST_TASKS_NAMED + 1]
    found = finding.task_ids(query, MOST_TASKS_NAMED) if (query := Query.parse(text)) else []
    if found is None and referred:  # Such as the reference 10, which is also an amount in many tasks.
        found = []
    if found is None or len(referred) > MOST_TASKS_NAMED:
        problem = f"More than {MOST_TASKS_NAMED} tasks hold that. Give a whole order number, reference or id."
        raise Invalid(problem, fields={"q": problem})
    return sorted({*referred, *found})


def _among(ids: list[str]) -> Q:
    return Q(pk__in=ids) if ids and ids[0].startswith("op_") else Q(task__in=ids)


def _in_batches(found: QuerySet[Operation]) -> Iterator[Operation]:
    last = None
    while batch := history.newest(found, _AT_ONCE, last):
        yield from batch
        last = batch[-1]
