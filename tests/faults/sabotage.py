"""Ways to remove one guard from a running process, to show that the campaign notices."""

from unittest import mock


def resend_unknown_writes():
    """As most job queues do: a write whose outcome is not known is tried again."""
    from loops.models import Operation

    def resend(operation, reason, **_):
        Operation.objects.filter(pk=operation.pk).update(state="approved", dispatched_at=None)

    mock.patch("loops.runner.writes.outcomes.doubt", resend).start()


def ignore_the_digest():
    """A decision counts for whatever is stored by then, and not only for what was shown."""
    from loops.actions import decisions

    check = decisions._require_as_shown
    mock.patch.object(decisions, "_require_as_shown", lambda operation, _: check(operation, operation.digest)).start()


GUARDS = {"at-most-once": resend_unknown_writes, "digest": ignore_the_digest}
