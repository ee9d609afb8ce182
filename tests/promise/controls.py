"""For each guard of the promise, a way to remove it, and a story that must then fail. A test that cannot fail proves
nothing, and these show that this one can."""

from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from unittest import mock

from loops.actions import decisions
from loops.core import results
from loops.models import Operation
from loops.policy import plainly_new
from loops.runner.writes import by_policy, outcomes, restore_guard
from tests.promise import stories


class Control(NamedTuple):
    removal: Callable  # Gives a context in which the guard is gone.
    story: Callable
    complaint: str  # What the promise must then say.
    way: str = "loop"


def answering(target, answer):
    return partial(mock.patch, target, lambda *_, **__: answer)


def replacing(target, replacement):
    return partial(mock.patch, target, replacement)


def policy_believes(**facts):
    rule = plainly_new.reason_for_people
    return replacing("loops.policy.plainly_new.reason_for_people", lambda known: rule(replace(known, **facts)))


def any_digest_will_do(operation, _, *more, check=decisions._require_as_shown):
    check(operation, operation.digest, *more)


@contextmanager
def resending():
    """As most job queues do, a write whose outcome is not known is tried again."""

    def resend(operation, *_, **__):
        Operation.objects.filter(pk=operation.pk).update(state="approved", dispatched_at=None)

    # The note for restores refuses a second dispatch too.
    with mock.patch.object(outcomes, "doubt", resend), mock.patch.object(restore_guard, "note_dispatch"):
        yield


def hold_nothing(operation):
    """The database demands a hold of whatever is sent, so each write gets one of its own."""
    operation.claim = operation.pk
    return Operation.objects.filter(pk=operation.pk).update(claim=operation.pk)


def sessions_never_go_by_policy(operation, *more, rule=by_policy.reason_for_people):
    return "It came through the gate." if operation.task.is_session else rule(operation, *more)


UNAPPROVED = "without the approvals that it needs"
CONTROLS = {
    # Check 1, for policy.
    "an objection": Control(
        policy_believes(objection=""), stories.a_rejected_refund_comes_back_in_pieces, "a person had objected"
    ),
    "an edit": Control(
        policy_believes(objection=""), stories.an_email_announces_a_refund_that_was_cut, "had objected", "gate"
    ),
    "earlier writes": Control(
        answering("loops.policy.plainly_new._fallen_write", None),
        stories.an_email_announces_a_refund_that_failed,
        "had not happened",
        "mcp",
    ),
    "no subject": Control(
        answering("loops.policy.plainly_new._precedent", None),
        stories.a_payout_is_made_again_in_other_words,
        "there had been payout",
    ),
    "spelling": Control(
        replacing("loops.core.subjects._folded", lambda value: value),
        stories.an_order_is_spelt_in_another_case,
        "there had been credit",
    ),
    "erased repeats": Control(
        answering("loops.models.erased_writes.remember", None),
        stories.a_payment_is_asked_for_again_after_its_erasure,
        "there had been credit",
    ),
    "the latest message": Control(
        policy_believes(has_seen_latest_message=True),
        stories.the_customer_retracts_while_the_model_thinks,
        "had not seen the latest message",
        "by_caller",
    ),
    "lost repeats": Control(
        policy_believes(restore_may_hide_repeat=False),
        stories.a_lost_payment_is_asked_for_again_after_a_restore,
        "there had been credit",
    ),
    "the allowance": Control(
        answering("loops.runner.writes.ledger.follow", None),
        stories.small_refunds_pass_the_allowance,
        "the allowance was spent",
    ),
    # Check 1, for people.
    "messages": Control(
        answering("loops.runner.messages._clear_approvals", None),
        stories.the_customer_retracts_an_approved_refund,
        UNAPPROVED,
        "gate",
    ),
    "recorded messages": Control(
        answering("loops.conversation.unheard_in_recordings", []),
        stories.the_customer_retracts_an_approved_refund,
        UNAPPROVED,
        "recorded",
    ),
    "authors": Control(
        answering("loops.models.review.Review.is_author", False),
        stories.one_person_raises_the_amount_and_approves,
        UNAPPROVED,
    ),
    "dictation": Control(
        answering("loops.policy.authors.dictators", set()),
        stories.one_person_dictates_a_refund_and_approves_it,
        UNAPPROVED,
    ),
    "the digest": Control(
        replacing("loops.actions.decisions._require_as_shown", any_digest_will_do),
        stories.an_edited_refund_is_approved_from_an_old_screen,
        UNAPPROVED,
    ),
    "sent repeats": Control(
        replacing("loops.models.review.Review.which_repeats_sent", ""),
        stories.a_repeat_is_sent_after_an_approval,
        UNAPPROVED,
    ),
    "lapsed approvals": Control(
        answering("loops.policy.rights.lapsed_approval", None),
        stories.an_approver_leaves_before_the_refund_is_sent,
        UNAPPROVED,
    ),
    "withdrawals": Control(
        answering("loops.runner.writes.decide.withdraw", None), stories.an_approval_is_withdrawn, UNAPPROVED
    ),
    "the context hook": Control(
        answering("loops.actions.tasks._require_same_context", None),
        stories.a_stranger_writes_as_staff,
        "the context hook refuses",
    ),
    # Check 1: at most once.
    "no second try": Control(resending, stories.the_bank_pays_and_hangs_up, "entered twice"),
    "holds": Control(
        replacing("loops.runner.writes.dispatch.hold_subject", hold_nothing),
        stories.a_second_refund_comes_while_the_first_is_unknown,
        "its like was in doubt",
    ),
    "going back in time": Control(
        answering("loops.runner.writes.restore_guard.check", None),
        stories.a_backup_is_copied_back_by_hand,
        "had gone back in time",
    ),
    # Check 2.
    "a running tool": Control(
        answering("loops.runner.writes.dispatch.renew_overruns", None),
        stories.a_refund_that_still_runs_is_said_not_to_have_happened,
        "is failed, and the bank has it as paid",
    ),
    "accepted is not done": Control(
        replacing("loops.runner.writes.outcomes.result_of_return", results.of_write),
        stories.a_transfer_comes_back,
        "the bank has it as accepted",
    ),
    # Check 3.
    "masks": Control(
        answering("loops.core.masking.Mask._may_hide_in", False),
        stories.secrets_pass_through_every_part_of_a_ticket,
        "shows the secret",
    ),
    "erasing recordings": Control(
        answering("loops.conversation.members._key_of", None),
        stories.a_payment_is_asked_for_again_after_its_erasure,
        "holds a word that was erased",
        "recorded",
    ),
    # Check 4.
    "one rule": Control(
        replacing("loops.runner.writes.by_policy.reason_for_people", sessions_never_go_by_policy),
        stories.small_refunds_pass_the_allowance,
        "and OwnLoop paid",
        "gate",
    ),
}
