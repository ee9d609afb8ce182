"""Pause and resume all writes."""

from django.utils import timezone

from loops.actions import access
from loops.actions.errors import Conflict
from loops.audit import log as audit
from loops.core.digests import digest
from loops.core.vocabulary import State
from loops.models import AnyActor, Operation, Right, WriteSwitch
from loops.models.db import writing
from loops.runner.writes import moves, restore_guard


def approved_writes() -> list[str]:
    """Return the digests of the writes that a resume would send."""
    return sorted(Operation.objects.filter(state=State.APPROVED).values_list("digest", flat=True))


def set_paused(actor: AnyActor, paused: bool, *, counted: str | None = None) -> bool:
    """Pause or resume, and return False if the switch already stood so. Once a pause returns, nothing more is
    dispatched.

    `counted` is the digest of the `approved_writes` that whoever resumes was told of.
    """
    access.require(actor, Right.MANAGE)
    if not paused:
        restore_guard.check_at_start()
    with writing():
        switch = WriteSwitch.locked()
        if switch.needs_restore and not paused:
            raise Conflict(f"{WriteSwitch.why_paused()} A resume could send writes a second time.")
        if switch.paused == paused:
            return False
        if not paused and counted is not None and counted != digest(approved_writes()):
            raise Conflict(
                "The approved writes changed meanwhile, so nothing was resumed. Check the count, and try again."
            )
        switch.paused, switch.changed_at = paused, timezone.now()
        switch.save()
        audit.record("writes.pause" if paused else "writes.resume", actor)
    if not paused:
        moves.wake_approved_writes()
    return True
