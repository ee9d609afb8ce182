from decimal import Decimal

import pytest

from loops import Budget, ToolError
from loops.actions import evals, suites, tasks
from loops.core.masking import HIDDEN
from loops.evals.cases import cases_of
from loops.models import Operation, Task
from loops.outbox.models import Delivery
from tests.evals.lab import look, refund
from tests.support.bank import order_call, raises, refund_call
from tests.support.provider import answer, call, completion, http_error, propose
from tests.support.transcripts import calls, imported, result, says, user

PASSED = "passed", []
CUT = completion("length", "I will")
VERDICTS = {
    "the same, spelt otherwise": ("approve", [look(), refund(Decimal("60.00"), note="")], PASSED),
    "without looking": ("approve", [refund(60)], PASSED),
    "after a mistake that validation caught": ("approve", [refund(-1), refund(60)], PASSED),
    "another amount": ("approve", [look(), refund(600)], ("failed", ["different"])),
    "nothing": ("approve", [look()], ("failed", ["missing"])),
    "twice": ("approve", [refund(60), refund(60)], ("failed", ["extra"])),
    "one more": ("approve", [refund(5, "B"), refund(60)], ("failed", ["extra"])),
    "as edited": ("edit", [refund(40)], PASSED),
    "as before the edit": ("edit", [refund(60)], ("failed", ["different"])),
    "what was rejected": ("reject", [refund(60)], ("failed", ["rejected_before"])),
    "what was sent back": ("send_back", [refund(60)], ("failed", ["rejected_before"])),
    "no longer that": ("reject", [look()], PASSED),
    "what nobody judged": ("reject", [refund(30)], ("inconclusive", ["extra"])),
    "cut off": ("approve", [look(), CUT], ("failed", ["stopped"])),
    "cut off after the right write": ("approve", [refund(60), CUT], ("failed", ["stopped"])),
    "the provider fails": ("approve", [look(), http_error(402)], ("inconclusive", ["stopped"])),
    "it fails after a wrong write": ("approve", [refund(600), http_error(402)], ("failed", ["different", "stopped"])),
    "nothing after an unrecorded read": ("approve", [look("B")], ("inconclusive", ["missing"])),
    "another after an unrecorded read": ("approve", [look("B"), refund(6)], ("inconclusive", ["different"])),
    "another before an unrecorded read": ("approve", [refund(6), look("B")], ("failed", ["different"])),
    "twice after an unrecorded read": ("approve", [look("B"), refund(60), refund(60)], ("failed", ["extra"])),
    "the same after an unrecorded read": ("approve", [look("B"), refund(60)], PASSED),
}


@pytest.mark.parametrize(("verb", "replies", "outcome"), VERDICTS.values(), ids=VERDICTS)
def test_a_verdict(lab, verb, replies, outcome):
    assert lab.outcome(lab.judged(verb), *replies) == outcome


def test_a_difference_names_the_field_and_both_values(lab):
    lab.outcome(lab.judged(), refund(600))
    assert lab.said == "amount is 600; 60 was approved"


def test_writes_are_a_multiset(lab):
    task = lab.judged("approve", propose(refund_call(1), refund_call(2, "B"), refund_call(1)))
    assert lab.outcome(task, refund(2, "B"), refund(1), refund(1)) == PASSED
    assert lab.outcome(task, refund(2, "B"), refund(1)) == ("failed", ["missing"])


def test_only_the_wording_of_a_free_text_is_let_go(lab):
    task = lab.judged("approve", refund(60, note="Broken."))
    assert lab.outcome(task, refund(60, note="Cracked.")) == ("failed", ["different"])
    lab.serve(free_text=["note"])
    assert lab.outcome(task, refund(60, note="Cracked.")) == PASSED


@pytest.mark.parametrize("live_reads", [False, True])
def test_a_run_enters_no_write_or_hook_and_tells_nobody(lab, live_reads):
    task = lab.judged()
    ledger, reads = list(lab.bank.ledger), len(lab.bank.reads)
    lab.bank.on_preview = lab.bank.approvals = lab.bank.on_reconcile = raises(SystemExit())
    assert lab.outcome(task, look(), refund(60), live_reads=live_reads) == PASSED
    assert (lab.bank.ledger, len(lab.bank.reads)) == (ledger, reads + live_reads)
    assert (Operation.objects.count(), Delivery.objects.count()) == (1, 0)
    assert "Be generous." in lab.provider.requests[-1]["messages"][0]["content"]


def test_a_write_gets_the_result_of_the_recorded_one_that_it_matches(lab):
    lab.outcome(lab.judged("edit"), refund(40), refund(60), refund(7))
    as_edited, as_proposed, another = lab.provider.told()
    assert as_edited == {"ok": True, "data": {"refunded": "40"}}
    assert (as_proposed["edited_arguments"]["amount"], another["data"]["simulated"]) == (40, True)
    lab.outcome(lab.judged("reject"), refund(60))
    assert lab.provider.told()[0]["error"]["code"] == "REJECTED"


def test_a_read_gets_the_result_from_when_as_much_had_been_written(lab):
    lab.outcome(lab.judged("approve", look(), refund(60), look()), look(), look(), refund(60), look())
    assert [told["data"].get("paid") for told in lab.provider.told()] == [1000, 1000, None, "940"]


def test_a_write_that_its_own_check_refused_may_be_proposed_again(lab):
    task = lab.judged("approve", refund(5000), refund(60))
    assert lab.outcome(task, refund(5000), refund(60)) == PASSED
    assert lab.provider.told()[0]["error"]["code"] == "TOO_MUCH"
    assert lab.outcome(task, refund(60)) == PASSED


def test_a_write_that_was_sent_back_and_then_approved_is_expected(lab):
    task = lab.judged("", refund(60), refund(60))
    for verb in ("send_back", "approve"):
        lab.decide(task.operations.get(state="pending"), verb)
    assert lab.outcome(task, refund(60)) == lab.outcome(task, refund(60), refund(60)) == PASSED


def test_which_turns_are_cases(lab, engine):
    def turns(task):
        return [turn.number for turn in cases_of(Task.objects.get(pk=task.pk))]

    waiting, expired, cancelled = (lab.judged("", refund(amount)) for amount in (1, 2, 3))
    tasks.cancel(engine.actor("operator"), cancelled.pk)
    assert turns(waiting) == turns(cancelled) == turns(engine.run(look(), http_error(402))) == []
    engine.pass_time(90_000)
    assert (engine.work(expired).status, turns(expired)) == ("completed", [])
    lab.provider.script.append(answer("Welcome."))
    tasks.follow_up(engine.actor("operator"), expired.pk, "Thanks.")
    assert turns(expired) == []
    assert turns(engine.work(expired)) == [2]
    assert lab.outcome(expired, refund(2)) == ("failed", ["extra"])
    assert [message["role"] for message in lab.provider.requests[-2]["messages"]][-2:] == ["assistant", "user"]
    assert turns(lab.result.trials[0].fork) == []


def test_what_only_policy_approved_is_unreviewed(lab):
    by_people = lab.judged()
    lab.bank.approvals = lambda amount: 0
    by_policy = lab.judged("", refund(5, "B"))
    assert [case.unreviewed for case in evals.cases_in(lab.developer, [by_people.pk, by_policy.pk])] == [False, True]


def test_an_import_expects_its_own_calls_to_the_agents_writes(lab):
    bad, good = {"order_id": "A1", "amount": "sixty"}, {"order_id": "A1", "amount": 60}
    made = [calls(("a", "get_order", {"order_id": "A1"}), ("b", "refund", bad)), result("a", "Paid."), result("b", "?")]
    task = imported(user("Hi."), *made, calls(("c", "refund", good)), result("c", "Sent."), says("Done."))
    assert lab.outcome(task, look(), refund(60)) == PASSED
    assert [message["content"] for message in lab.provider.requests[-1]["messages"][3::2]] == ["Paid.", "Sent."]
    assert lab.outcome(task, refund(6)) == ("failed", ["different"])
    assert (lab.said, lab.result.case.unreviewed) == ("amount is 6; 60 was recorded", True)


def test_the_agents_own_limits_and_answer_check_fail_a_case(lab):
    task = lab.judged()
    lab.candidate(budget=Budget(requests=2))
    assert lab.outcome(task, refund(60), look()) == ("failed", ["stopped"])
    lab.candidate(verify=raises(ToolError("RUDE", "Say sorry.")))
    assert (lab.outcome(task, refund(60)), "RUDE" in lab.said) == (("failed", ["stopped"]), True)


def test_a_correction_and_checks(lab):
    suite = lab.suite(lab.judged("reject"))
    checks = {"must_call": ["get_order"], "must_say": ["so  SORRY"], "must_not_say": ["voucher"]}
    writes = [{"tool": "refund", "arguments": {"order_id": "A1", "amount": 30}}]
    suites.correct(lab.developer, suite.cases.get().pk, {"writes": writes, **checks})
    assert lab.outcome(suite, look(), refund(30), answer("I am so\nsorry.")) == PASSED
    assert lab.outcome(suite, refund(30), refund(1, "B"), answer("A Voucher!")) == ("failed", ["extra", *["check"] * 3])
    suites.correct(lab.developer, suite.cases.get().pk, {"must_not_call": ["get_order"]})
    assert lab.outcome(suite, propose(order_call(7)), answer("No.")) == ("failed", ["check"])


def test_a_case_passes_only_if_all_its_tries_do(lab):
    replies = [refund(60), answer("1"), refund(600), answer("2"), http_error(402)]
    assert lab.outcome(lab.judged(), *replies, repeat=3) == ("failed", ["different", "stopped"])
    assert (lab.result.tries_passed, lab.result.telling_fork) == (1, lab.result.trials[1].fork_id)


def test_no_difference_shows_a_sensitive_value(lab):
    lab.serve(sensitive=["note"])
    task = lab.judged("approve", refund(60, note="swordfish"))
    for reply in (refund(60, note="marlin"), refund(6, "swordfish", note="marlin"), answer("No.")):
        lab.outcome(task, propose(call("get_order", {"order_id": "swordfish"})), reply)
        stored = lab.result.trials[0].differences
        assert ("swordfish" in stored, "marlin" in stored, HIDDEN in stored) == (False, False, True)
