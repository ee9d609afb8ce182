"""Ways to remove one guard from a running process, to show that the campaign notices."""

import secrets
from functools import partial
from unittest import mock


def resend_unknown_writes():
    """As most job queues do: a write whose outcome is not known is tried again."""
    from loops.models import Operation

    def resend(operation, reason, **_):
        Operation.objects.filter(pk=operation.pk).update(state="approved", dispatched_at=None)

    mock.patch("loops.runner.writes.outcomes.doubt", resend).start()
    mock.patch("loops.runner.writes.restore_guard.note_dispatch").start()  # It refuses a second dispatch too.


def ignore_the_digest():
    """A decision counts for whatever is stored by then, and not only for what was shown."""
    from loops.actions import decisions

    check = decisions._require_as_shown
    mock.patch.object(
        decisions, "_require_as_shown", lambda operation, _, *more: check(operation, operation.digest, *more)
    ).start()


def reserve_nothing():
    """An allowance is checked, and what it approves is not set aside."""
    mock.patch("loops.runner.writes.ledger.follow").start()


def ignore_withdrawals():
    """A withdrawal is answered with 200, and the approval stands."""
    mock.patch("loops.runner.writes.decide.withdraw").start()


def call_accepted_done():
    """A write that the service has only accepted counts as having succeeded."""
    from loops.core import results

    mock.patch("loops.runner.writes.outcomes.result_of_return", results.of_write).start()


def ignore_messages():
    """A message is queued for the model, and the approvals that were given before it stand."""
    mock.patch("loops.runner.messages._undispatched", return_value=[]).start()


def store_results_once():
    """A result that meets an outage is dropped."""

    def once(store, what):
        store()
        return 0

    mock.patch("loops.runner.outages.retry_until_stored", once).start()


def forget_calls(*, named):
    """A call that is sent again is a new one: those with a call id, or else those of MCP clients."""
    from loops.actions.calls import _Making

    find = _Making._earlier

    def earlier(making, task):
        if bool(making.key) != named:
            return find(making, task)
        making.key = making.key and secrets.token_hex(32)
        return None

    mock.patch.object(_Making, "_earlier", earlier).start()


def grant_every_claim():
    """A write that was claimed is handed to whoever claims it next, too."""
    from loops.actions import calls, claims

    claim = claims.claim

    def again(actor, call_id):
        call = calls.find(actor, call_id)
        is_claimed = call.proposal.operation.state == "dispatched"
        return claims.Claim(call, call.claimant, 0) if is_claimed else claim(actor, call_id)

    mock.patch.object(claims, "claim", again).start()


def forget_running_tools():
    """Once its time is long past, a write may be called failed, though its tool still runs."""
    mock.patch("loops.models.Operation.is_still_running", False).start()


def trust_any_database():
    """Nobody looks whether the database has gone back in time."""
    mock.patch("loops.runner.writes.restore_guard.check").start()


GUARDS = {
    "running-tool": forget_running_tools,
    "restore": trust_any_database,
    "message": ignore_messages,
    "known-result": store_results_once,
    "replay": partial(forget_calls, named=True),
    "join": partial(forget_calls, named=False),
    "claim": grant_every_claim,
    "reservation": reserve_nothing,
    "withdrawal": ignore_withdrawals,
    "settlement": call_accepted_done,
    "at-most-once": resend_unknown_writes,
    "digest": ignore_the_digest,
}
