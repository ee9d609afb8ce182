"""A call that came through the gate. Its proposal, result and operation are stored as any other's."""

from django.db import models
from django.utils import timezone

from loops.models.fields import new_call_id, new_cursor
from loops.models.rounds import Proposal


class GateCall(models.Model):
    """What the gate knows of a call beside its proposal. Only `loops.runner.gate` changes it."""

    id = models.CharField(primary_key=True, max_length=32, default=new_call_id)
    proposal = models.OneToOneField(Proposal, models.PROTECT, related_name="gate")
    # A digest of the account, agent, session and call id. It outlives erasure, so that a replay never runs.
    key = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001 (MCP has no call id)
    request_digest = models.CharField(max_length=64)  # Of the tool and the arguments' values.
    on_behalf_of = models.CharField(max_length=150, blank=True)

    # For a write, the ids of other proposals of its session. They are noted, so that no clock has a say in them.
    open_writes = models.JSONField(default=list)  # Those that were open when it came: the earlier ones of its batch.
    twins = models.JSONField(default=list)  # Those of its tool that it overlapped, if no subject tells them apart.
    first_unseen = models.PositiveBigIntegerField(null=True)  # The first stored message that its own report lacked.
    collected = models.BooleanField(default=False)  # A write's result has been handed over.

    # For a by_caller write: the request that gets the arguments if the write is dispatched, and how long it waits.
    claimant = models.CharField(max_length=32, blank=True)
    claim_until = models.DateTimeField(null=True)
    listed_as_claimable = models.BooleanField(default=False)  # And no claim has been tried since.
    # Digests of what the caller has reported, so that the same report can be sent again.
    acceptance_digest = models.CharField(max_length=64, blank=True)
    report_digest = models.CharField(max_length=64, blank=True)  # Its last word: the write succeeded, or failed.

    def __str__(self) -> str:
        return self.id

    @property
    def is_being_claimed(self) -> bool:
        return self.claim_until is not None and self.claim_until > timezone.now()


class ReadyCall(models.Model):
    """One time that a write became ready. `loops.runner.gate.ready` adds these, in the order of their commits."""

    call = models.ForeignKey(GateCall, models.CASCADE, related_name="+")
    # The session's. It is no foreign key, whose check would wait for the account's row while the audit log is locked.
    account_id = models.PositiveBigIntegerField()
    agent = models.CharField(max_length=64)
    # Callers get this and not the id, since after a restore the same id would be given to another row.
    cursor = models.CharField(max_length=32, unique=True, default=new_cursor)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        indexes = [models.Index(fields=["account_id", "agent", "id"], name="ready_by_caller")]

    def __str__(self) -> str:
        return self.cursor
