"""From a write's proposal to its dispatch."""

from decimal import Decimal
from uuid import UUID

import pytest
from django.db import IntegrityError

from loops import Preview, ToolError, read_tool, write_tool
from loops.actions import decisions, tasks
from loops.actions.errors import Conflict, Forbidden, Invalid
from loops.models import Account, Operation, WriteSwitch
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.office import approve, now
from tests.support.provider import call, propose


def proposed(engine, *calls, **options):
    operations = list(engine.run(propose(*calls), **options).operations.order_by("id"))
    return operations if len(calls) > 1 else operations[0]


def fresh(operation):
    return Operation.objects.get(pk=operation.pk)


def test_what_runs_is_what_was_stored(engine, bank):
    operation = proposed(engine, refund_call(Decimal("12.10")))
    assert (operation.arguments, bank.ledger) == ('{"order_id": "A1", "amount": 12.10, "note": ""}', [])
    assert engine.approve(operation).state == "succeeded"
    assert [(key, str(amount)) for key, _, amount in bank.ledger] == [(operation.pk, "12.10")]


def test_without_a_preview_the_summary_is_the_arguments_that_may_be_shown(engine):
    @write_tool(sensitive=["pin"])
    def unlock_door(ctx: object, door: str, pin: int) -> None: ...

    engine.serve(unlock_door)
    assert (
        proposed(engine, call("unlock_door", {"door": "A", "pin": 7})).summary == 'Unlock door: door "A", pin "••••••"'
    )


def test_arguments_altered_in_the_database_do_not_run(engine, bank):
    operation = proposed(engine, refund_call())
    Operation.objects.update(arguments=operation.arguments.replace('""', '"pay me"'))
    assert (engine.approve(operation).state, bank.ledger) == ("pending", [])


def test_the_database_refuses_a_dispatch_without_approval(engine, bank):
    operation = proposed(engine, refund_call())
    with pytest.raises(IntegrityError):
        Operation.objects.update(state="dispatched", dispatched_at=operation.created_at, claim="x")


def test_the_loser_is_told_who_decided_what(engine, bank):
    operation = proposed(engine, refund_call())
    decisions.reject(engine.actor("first", "approver"), operation.pk, operation.digest, "No.")
    with pytest.raises(Conflict, match="rejected by first"):
        engine.approve(operation)


@pytest.mark.parametrize("count", [-1, True, 1.0, "1", None, 2**40])
def test_an_approvals_hook_must_give_a_whole_number(engine, provider, bank, count):
    bank.approvals = lambda amount: count
    task = engine.run(propose(refund_call()))
    assert (task.status, task.operations.count(), provider.told()[0]["error"]["code"]) == ("completed", 0, "TOOL_ERROR")


def test_policy_approves_only_what_is_plainly_new(engine, bank):
    bank.approvals = lambda amount: 0
    first = proposed(engine, refund_call())
    assert (first.state, first.by_policy, first.decisions.get().verdict) == ("succeeded", True, "policy")
    repeat = proposed(engine, refund_call())
    [after_refusal] = proposed(engine, refund_call(5000, "B1"), refund_call(1, "B2"))
    twins = proposed(engine, refund_call(1, "C1"), refund_call(1, "C1"))
    assert [(o.state, o.approvals_needed) for o in (repeat, after_refusal, twins[0])] == [("pending", 1)] * 3
    assert (twins[1].waits_its_turn, engine.approve(twins[0]).state, now(twins[1]).state) == (
        True,
        "succeeded",
        "pending",
    )
    assert [engine.approve(operation).state for operation in (repeat, after_refusal)] == ["succeeded"] * 2


def test_policy_lapses_when_an_earlier_write_is_rejected(engine, bank):
    bank.approvals = lambda amount: int(amount > 1)
    first, second = proposed(engine, refund_call(10, "A1"), refund_call(1, "A2"))
    decisions.reject(engine.actor("approver"), first.pk, first.digest, "No.")
    engine.work()
    assert (fresh(second).state, fresh(second).approvals_needed, bank.ledger) == ("pending", 1, [])
    assert engine.approve(fresh(second)).state == "succeeded"


def test_without_self_approval_no_author_or_editor_approves(engine):
    engine.serve(*Bank(self_approval=False).tools)
    asker, continuer = engine.actor("asker", "operator", "approver"), engine.actor("continuer", "operator", "approver")
    task = engine.run(by=asker)
    engine.provider.script.append(propose(refund_call()))
    operation = engine.work(tasks.follow_up(continuer, task.pk, "Refund it.")).operations.get()
    editor = engine.actor("editor", "approver")
    operation = decisions.edit(editor, operation.pk, operation.digest, '{"order_id": "A1", "amount": 5}')
    for name in ("asker", "continuer", "editor"):
        with pytest.raises(Forbidden):
            engine.approve(operation, by=name)
    assert engine.approve(operation).state == "succeeded"


def test_an_auditor_sees_every_team_but_decides_only_for_their_own(engine, bank):
    engine.serve(*bank.tools, team="billing")
    operation = proposed(engine, refund_call(), by=engine.actor("operator", teams=["billing"]))
    with pytest.raises(Forbidden, match="team billing"):
        decisions.reject(engine.actor("both", "auditor", "approver"), operation.pk, operation.digest, "No.")


def test_an_edit_keeps_both_versions_and_tells_the_model(engine, provider, bank):
    first, editor = proposed(engine, refund_call(10)), engine.actor("editor", "approver")
    with pytest.raises(Invalid, match="Only 1000 is left"):
        decisions.edit(editor, first.pk, first.digest, '{"order_id": "A1", "amount": 1001}')
    edited = decisions.edit(editor, first.pk, first.digest, '{"order_id": "A1", "amount": 7.50}')
    with pytest.raises(Conflict, match="editor edited it"):
        engine.approve(first)
    engine.approve(edited)
    assert [r.summary for r in edited.revisions.all()] == ["Refund $10 on order A1", "Refund $7.50 on order A1"]
    assert provider.told()[0]["edited_arguments"]["amount"] == 7.5
    assert (edited.expires_at, "A person changed" in provider.told()[0]["note"]) == (first.expires_at, True)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda bank: bank.ledger.append(("elsewhere", "A1", 1)), "The effect changed"),
        (lambda bank: setattr(bank, "approvals", lambda amount: 2), "from 1 approver to 2 approvers"),
        (lambda bank: Account.objects.filter(username="approver").update(roles=[]), "may no longer approve"),
        (lambda bank: Account.objects.filter(username="approver").update(is_active=False), "may no longer approve"),
    ],
)
def test_a_change_before_dispatch_asks_again(engine, bank, change, reason):
    before = proposed(engine, refund_call())
    decisions.approve(engine.actor("approver"), before.pk, before.digest)
    change(bank)
    engine.work()
    after = fresh(before)
    assert (after.state, after.approvals(), after.claim, after.expires_at) == ("pending", [], None, before.expires_at)
    assert (reason in after.reason, after.digest != before.digest, after.dispatched_at) == (True, True, None)


def test_a_repeat_sent_meanwhile_asks_again_even_if_the_preview_is_the_same(engine):
    bank = Bank(subject=None)
    bank.paid = lambda order_id: 1000
    engine.serve(*bank.tools)
    first, second = proposed(engine, refund_call(10)), proposed(engine, refund_call(Decimal("10.00")))
    approve(engine.actor("approver"), first)
    assert (engine.approve(second).state, "like this one" in second.reason, len(bank.ledger)) == ("pending", True, 1)
    assert engine.approve(second).state == "succeeded"


def test_repeats_stay_within_what_the_team_can_see(engine, bank):
    operator = engine.actor("operator", teams=["billing"])
    engine.serve(*bank.tools, name="billing", team="billing")
    open_to_all = proposed(engine, refund_call(), by=operator)
    teams_own = proposed(engine, refund_call(), by=operator, agent="billing")
    assert (list(open_to_all.repeats()), list(teams_own.repeats())) == ([], [open_to_all])


def test_a_hook_that_declines_at_dispatch_refuses_the_call(engine, provider, bank):
    operation = proposed(engine, refund_call())
    bank.on_preview = raises(ToolError("CLOSED", "The account is closed."))
    assert (engine.approve(operation).state, provider.told()[0]["error"]["code"]) == ("cancelled", "CLOSED")


def test_a_hook_that_crashes_at_dispatch_is_retried_until_expiry(engine, provider, bank):
    mended, hopeless = proposed(engine, refund_call(1, "A1")), proposed(engine, refund_call(1, "A2"))
    bank.on_preview = raises(ConnectionError())
    assert (engine.approve(mended).state, mended.claim, fresh(mended).task.status) == ("approved", None, "queued")
    bank.on_preview = lambda: None
    assert engine.hurry(mended.task).status == "completed"
    bank.on_preview = raises(ConnectionError())
    engine.approve(hopeless)
    engine.pass_time(86400)
    assert engine.work(hopeless.task).status == "completed"
    assert (fresh(hopeless).state, provider.told()[0]["error"]["code"], len(bank.ledger)) == ("expired", "EXPIRED", 1)


@read_tool
def refund(order_id: str, amount: Decimal, note: str = "") -> None: ...


@pytest.mark.parametrize("deployed", [Bank(version="2").tools, (), (refund,)], ids=["version", "gone", "now-a-read"])
def test_a_tool_changed_by_a_deploy_does_not_run(engine, provider, bank, deployed):
    operation = proposed(engine, refund_call())
    engine.serve(*deployed)
    assert (engine.approve(operation).state, provider.told()[0]["error"]["code"]) == ("cancelled", "STALE_TOOL")


def test_a_read_waits_for_the_write_before_it(engine, provider, bank):
    [operation] = proposed(engine, order_call(), refund_call(), order_call(), call("nope", {}))
    assert bank.reads == ["A1"]
    engine.approve(operation)
    assert [told.get("data", {}).get("paid") for told in provider.told()] == [1000, None, "990", None]


def test_nothing_is_dispatched_while_writes_are_paused(engine, bank):
    WriteSwitch.objects.create(pk=1, paused=True)
    operation = engine.approve(proposed(engine, refund_call()))
    assert (operation.state, "paused" in fresh(operation).why, bank.ledger) == ("approved", True, [])
    WriteSwitch.objects.update(paused=False)
    assert engine.hurry(operation.task).status == "completed"


def test_an_overdue_operation_cannot_be_approved_even_before_the_sweep(engine, bank):
    operation = proposed(engine, refund_call())
    engine.pass_time(86400)
    with pytest.raises(Conflict, match="expired"):
        engine.approve(operation)


def test_a_masked_value_sent_back_in_an_edit_keeps_its_stored_value(engine):
    engine.serve(*Bank(sensitive=["note"]).tools)
    operation = proposed(engine, call("refund", {"order_id": "A1", "amount": 9, "note": "DE-0042"}))
    editor, edit = engine.actor("approver"), '{"order_id": "A1", "amount": 5, "note": "%s"}'
    with pytest.raises(Invalid, match="masked value"):
        decisions.edit(editor, operation.pk, operation.digest, edit % "to ••••••")
    assert decisions.edit(editor, operation.pk, operation.digest, edit % "••••••").arguments == edit % "DE-0042"


def test_no_hook_can_change_what_another_sees_and_no_spelling_hides_a_repeat(engine):
    sent = []

    @write_tool
    def notify(ids: list[UUID]) -> None:
        sent.append(len(ids))

    notify.preview(lambda ids: Preview(f"Notify {ids.pop()}"))
    notify.approvals(lambda ids: len(ids) - 1)
    engine.serve(notify)
    key = "abcdefab-0000-4000-8000-000000000000"
    states = [proposed(engine, call("notify", {"ids": ids})).state for ids in ([key], [key.upper()], [key, key])]
    assert (states, sent) == (["succeeded", "pending", "pending"], [1])


def test_a_deploy_that_forbids_self_approval_reaches_open_operations(engine):
    engine.serve(*Bank(self_approval=True).tools)
    operation = proposed(engine, refund_call(), by=engine.actor("both", "operator", "approver"))
    engine.serve(*Bank(self_approval=False).tools)
    assert engine.approve(operation, by="both").state == "pending"
    with pytest.raises(Forbidden):
        engine.approve(operation, by="both")
