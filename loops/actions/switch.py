"""Pause and resume all writes."""

from django.utils import timezone

from loops.actions import access
from loops.audit import log as audit
from loops.models import AnyActor, Right, WriteSwitch
from loops.models.db import writing


def set_paused(actor: AnyActor, paused: bool) -> bool:
    """Once a pause returns, nothing more is dispatched. False if the switch already stood so."""
    access.require(actor, Right.MANAGE)
    with writing():
        switch = WriteSwitch.locked()
        if switch.paused == paused:
            return False
        switch.paused, switch.changed_at = paused, timezone.now()
        switch.save()
        audit.record("writes.pause" if paused else "writes.resume", actor)
    return True
