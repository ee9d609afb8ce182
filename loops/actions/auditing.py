"""What an auditor does: verify, and take copies. Each copy is logged before its first byte."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.db.models import QuerySet

from loops.actions import access
from loops.actions.accounts import USERNAME
from loops.actions.errors import Conflict, Invalid
from loops.audit import checkpoints, extracts, history, samples, signing
from loops.audit import log as audit
from loops.audit import verify as verifier
from loops.audit.chain import canonical
from loops.audit.models import Entry, Verification
from loops.core import money
from loops.insight.search import naming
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


@dataclass
class Found:
    selection: history.Selection
    named: naming.Named | None = None
    population: int | None = None  # How many the sample was drawn from, if it is one.


def find_operations(actor: Actor, *, q: str = "", sample: int | None = None, seed: str = "", **filters: Any) -> Found:
    """Select operations. `q` is an id, a reference, or words such as an order's number.

    `filters` are those of `history.matching`. With `sample`, only so many are kept, and the draw is logged.
    """
    access.require(actor, Right.AUDIT)
    named = _named_by(q) if q else None
    selection = history.matching(named=named.condition if named else None, **filters)
    if not sample:
        return Found(selection, named)
    if not seed:
        raise Invalid("A sample needs a seed, so that it can be drawn again.", fields={"seed": "This is required."})
    drawn = samples.draw(selection.operations, sample, seed)
    draw = {"size": sample, "seed": seed, "population": drawn.population, "drawn": drawn.ids}
    _record_draw(actor, draw | _as_logged(filters, named))
    return Found(history.Selection(Operation.objects.filter(pk__in=drawn.ids)), named, drawn.population)


def export_operations(actor: Actor, **filters: Any) -> Iterator[Operation]:
    """Log the export, and return what `find_operations` selects, newest first."""
    found = find_operations(actor, **filters)
    _record_export(actor, "csv", **_as_logged(filters, found.named))
    return _in_batches(found.selection.operations)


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


def _record_draw(actor: Actor, draw: dict[str, Any]) -> None:
    """Log the draw, unless it was the last one too: to look at a sample again, or to print it, is no new draw."""
    with writing():
        last = Entry.objects.filter(kind="audit.sample").order_by("-number").first()
        if last is None or (last.actor, canonical(last.said)) != (actor.name, canonical(draw)):
            audit.record("audit.sample", actor, **draw)


def _as_logged(filters: dict[str, Any], named: naming.Named | None) -> dict[str, Any]:
    """Return the filters as the log may keep them.

    The log holds no content. So it gets the ids that words led to, and of other text only what could be a name.
    """
    logged: dict[str, Any] = {"ids": named.ids} if named else {}
    for name, value in filters.items():
        if isinstance(value, Decimal):
            logged[name] = money.as_text(value)
        elif value and name not in ("q", "since", "until"):
            is_free_text = isinstance(value, str) and name != "seed" and not USERNAME.fullmatch(value)
            logged[name] = "(not a name)" if is_free_text else value
    if "flag" in logged:
        logged["flag"] = " ".join(logged["flag"])
    return {"since": filters.get("since"), "until": filters.get("until"), "filters": logged}


def _named_by(text: str) -> naming.Named:
    try:
        return naming.named_by(text)
    except naming.TooMany:
        problem = f"More than {naming.MOST_TASKS} tasks hold that. Give a whole order number, reference or id."
        raise Invalid(problem, fields={"q": problem}) from None


def _in_batches(found: QuerySet[Operation]) -> Iterator[Operation]:
    last = None
    while batch := history.newest(found, _AT_ONCE, last):
        yield from batch
        last = batch[-1]
