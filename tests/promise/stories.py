"""Short stories, each of which would break the promise but for one guard. `controls.py` says which.

A story that the machine finds belongs here too, as it prints it.
"""

from tests.promise.model import LARGE, MEDIUM, MINUTE, SMALL
from tests.promise.shop import STRANGER, credit, email, payout, refund


def an_email_announces_a_refund_that_was_rejected(day):
    day.propose(refund("A-1", MEDIUM))
    day.reject("sue")
    day.propose(email("We have refunded you."))


def an_email_announces_a_refund_that_was_cut(day):
    day.propose(refund("A-1", LARGE))
    day.edit("fin", MEDIUM)
    day.approve("sue")
    day.propose(email("We have refunded you."))


def a_rejected_refund_comes_back_in_pieces(day):
    day.propose(refund("A-1", MEDIUM))
    day.reject("sue")
    day.customer_writes()
    day.propose(payout("Ada", SMALL))


def an_email_announces_a_refund_that_failed(day):
    day.the_bank_next("declines")
    day.propose(refund("A-1", SMALL))
    day.propose(email("We have refunded you."))


def a_payout_is_made_again_in_other_words(day):
    day.propose(payout("Ada", SMALL))
    day.propose(payout("Ben", SMALL))


def an_order_is_spelt_in_another_case(day):
    day.propose(credit("A-1", SMALL))
    day.propose(credit(" a-1", SMALL), ticket=1)


def a_payment_is_asked_for_again_after_its_erasure(day):
    day.propose(credit("A-1", SMALL))
    day.erase()
    day.propose(credit("A-1", SMALL))


def the_customer_retracts_an_approved_refund(day):
    day.pause()
    day.propose(refund("A-1", MEDIUM))
    day.approve("sue")
    day.customer_writes()
    day.resume()


def the_customer_retracts_while_the_model_thinks(day):
    day.propose_as_the_customer_writes(refund("A-1", SMALL))


def one_person_raises_the_amount_and_approves(day):
    day.propose(refund("A-1", MEDIUM))
    day.edit("bo", LARGE)
    day.approve("bo", "sue")


def one_person_dictates_a_refund_and_approves_it(day):
    day.propose(refund("A-1", LARGE))
    day.send_back("sue")
    day.propose(refund("A-1", MEDIUM))
    day.approve("sue")


def an_edited_refund_is_approved_from_an_old_screen(day):
    day.propose(refund("A-1", LARGE))
    day.edit("fin", MEDIUM)
    day.approve_from_an_old_screen("sue")


def a_repeat_is_sent_after_an_approval(day):
    day.propose(refund("A-1", LARGE))
    day.approve("sue")
    day.propose(refund("A-1", MEDIUM), ticket=1)
    day.approve("sue", which=1)
    day.approve("fin")


def an_approver_leaves_before_the_refund_is_sent(day):
    day.pause()
    day.propose(refund("A-1", MEDIUM))
    day.approve("sue")
    day.leave_groups("sue")
    day.resume()


def an_approval_is_withdrawn(day):
    day.propose(refund("A-1", LARGE))
    day.approve("sue")
    day.withdraw()
    day.approve("fin")


def small_refunds_pass_the_allowance(day):
    day.propose(refund("A-1", SMALL))
    day.propose(refund("B-2", SMALL), ticket=2)


def a_second_refund_comes_while_the_first_is_unknown(day):
    day.the_bank_next("pays and hangs up")
    day.propose(refund("A-1", SMALL))
    day.propose(refund("A-1", MEDIUM), ticket=1)
    day.approve("sue")


def a_refund_that_still_runs_is_said_not_to_have_happened(day):
    day.the_bank_next("stalls")
    day.propose(refund("A-1", SMALL))
    day.time_passes(11 * MINUTE)
    day.settle("tia")
    day.a_stalled_write_ends()


def the_bank_pays_and_hangs_up(day):
    day.the_bank_next("pays and hangs up")
    day.propose(credit("A-1", MEDIUM))
    day.approve("sue")
    day.time_passes(MINUTE)


def a_transfer_comes_back(day):
    day.the_bank_next("accepts")
    day.propose(credit("A-1", SMALL))
    day.a_transfer_ends("bounced")


def a_backup_is_copied_back_by_hand(day):
    day.propose(refund("A-1", MEDIUM))
    day.back_up()
    day.approve("sue")
    day.put_the_backup_back()


def a_lost_payment_is_asked_for_again_after_a_restore(day):
    day.back_up()
    day.propose(credit("A-1", SMALL))
    day.put_the_backup_back()
    day.propose(credit("A-1", SMALL))


def a_stranger_writes_as_staff(day):
    day.propose(refund("A-1", MEDIUM))
    day.staff_writes(STRANGER)


def secrets_pass_through_every_part_of_a_ticket(day):
    day.the_bank_next("declines")
    day.propose(payout("Ada", SMALL))
    day.propose(payout("Ben", MEDIUM))
    day.browse()
