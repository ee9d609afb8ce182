"""The state of the installation as a whole."""

from django.db import models

from loops.models.prepared import Prepared


class WorkerHeartbeat(models.Model):
    """A worker process's sign of life, renewed by its sweeper."""

    name = models.CharField(primary_key=True, max_length=200)
    agents = models.JSONField(default=list)
    alive_until = models.DateTimeField()
    tools = models.JSONField(default=dict)  # The fingerprints of its write tools, by agent and then by tool.

    class Meta:
        db_table = "loops_workersign"

    def __str__(self) -> str:
        return self.name


class TeamUsage(models.Model):
    """How much content a team stores. Kept only while there is a limit on that."""

    team = models.CharField(primary_key=True, max_length=64)
    stored_bytes = models.PositiveBigIntegerField(default=0)
    measured_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return self.team


class WriteSwitch(models.Model):
    """One row. While it is paused, no write is dispatched."""

    paused = models.BooleanField(default=False)
    changed_at = models.DateTimeField(null=True)
    restored_at = models.DateTimeField(null=True)  # When the database was last restored from a backup.
    needs_restore = models.TextField(blank=True)  # How we know that it went back in time. Only a restore clears this.

    def __str__(self) -> str:
        return "paused" if self.paused else "running"

    @classmethod
    def locked(cls) -> "WriteSwitch":
        """Lock the row. Dispatches take turns on it, so each sees every pause and every dispatch before it."""
        switch = _LOCKED_SWITCH.first()
        if switch is None:
            switch, _ = cls.objects.select_for_update().get_or_create(pk=1)
        return switch

    @classmethod
    def is_paused(cls) -> bool:
        return _PAUSED_SWITCH.first() is not None

    @classmethod
    def is_restore_needed(cls) -> bool:
        switch = _PAUSED_SWITCH.first()
        return switch is not None and bool(switch.needs_restore)

    @classmethod
    def why_paused(cls) -> str:
        """What to tell whoever waits for a write. It is empty if writes are not paused."""
        switch = _PAUSED_SWITCH.first()
        if switch is None:
            return ""
        if switch.needs_restore:
            return f"{switch.needs_restore} All writes are paused until an admin runs 'countersign restore'."
        return "An admin has paused all writes."


_LOCKED_SWITCH = Prepared(lambda: WriteSwitch.objects.select_for_update().filter(pk=1))
_PAUSED_SWITCH = Prepared(lambda: WriteSwitch.objects.filter(paused=True))
