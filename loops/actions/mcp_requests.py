"""Count a write's result as handed over to an MCP client only if the client can still have been listening.

MCP has no lasting id for a call, so an equal write joins the earlier one until its result has been handed over. A
client of the 2025 protocol that times out leaves its stream open, and says so in a notification of its own. That may
reach another process, and may come before its request, during it, or just after the answer. So both the answer and the
cancellation are written to one row, and whichever comes second sees the other.
"""

from datetime import timedelta

from django.utils import timezone

from loops.actions import calls
from loops.core.digests import digest
from loops.models import Actor, GateCall, McpRequest
from loops.models.db import writing
from loops.runner import tasks
from loops.runner.gate import intake

_KEPT_FOR = timedelta(minutes=10)  # Twice the longest time for which a request is held.


def collect(actor: Actor, call_id: str, request: str) -> GateCall:
    """Find the call, to answer this request with. Unless it was cancelled, a write's result counts as heard."""
    call = calls.find(actor, call_id)
    if intake.has_unheard_result(call):
        _forget_old()
        with tasks.locked(call.proposal.task_id):
            row = _locked(actor, request)
            if not row.is_cancelled:
                intake.note_collected(call)
                row.handed_over = call.pk
                row.save()
    return call


def note_cancelled(actor: Actor, request: str) -> None:
    """Note that the client no longer listens to this request. Its call goes on, since a person may be deciding it."""
    _forget_old()
    with writing():  # This ends before the task is locked, because `collect` locks the task first.
        row = _locked(actor, request)
        row.is_cancelled = True
        row.save()
    if answered := calls.load(row.handed_over):
        with tasks.locked(answered.proposal.task_id):
            intake.note_unheard(answered)


def _locked(actor: Actor, request: str) -> McpRequest:
    now = timezone.now()
    key = digest([actor.credential, request])
    row, _ = McpRequest.objects.select_for_update().get_or_create(key=key, defaults={"changed_at": now})
    row.changed_at = now
    return row


def _forget_old() -> None:
    old = McpRequest.objects.filter(changed_at__lt=timezone.now() - _KEPT_FOR)
    if old.exists():
        with writing(durable=False):
            old.delete()
