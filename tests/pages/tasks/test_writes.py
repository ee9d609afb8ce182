import json
import re

import pytest

from console.pages.tasks.draft import draft_of
from loops.actions import decisions, forks, privacy, settling, switch
from loops.audit.models import Entry
from loops.core.masking import HIDDEN, Mask
from loops.core.results import success
from loops.models import SYSTEM, Task
from loops.runner import tasks
from loops.runner.writes import moves, outcomes
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.pages import words
from tests.support.provider import answer, call, propose

SECRET = "4111-secret-9921"


def decide(client, operation, verdict, **fields):
    path = f"/tasks/{operation.task_id}/writes/{operation.pk}/{verdict}/"
    return client.post(path, {"digest": operation.digest, **fields}, follow=True)


def test_what_is_approved_is_shown_whole_with_nothing_invisible(engine, bank, open_task):
    earlier = engine.run(propose(refund_call(20)))
    engine.approve(earlier.operations.get())
    note = "x" * 5000 + "\u202eend"
    task = engine.run(propose(call("refund", {"order_id": "A1", "amount": 600, "note": note})))
    panel = open_task(task, "approver").text.partition('class="approval"')[2]
    shown = " ".join(re.sub("<[^>]*>", " ", panel).split())
    for part in ("Refund $600 on order A1", "Paid 980 → 380", "Refund $20 on order A1 : succeeded", "x U+202E end"):
        assert part in shown
    assert "\u202e" not in panel


def test_only_an_approver_is_offered_the_decision_or_may_send_it(engine, bank, open_task):
    task = engine.run(propose(refund_call()))
    operation = task.operations.get()
    for role in ("operator", "developer", "auditor"):
        assert "/approve/" not in open_task(task, role).text
        assert decide(engine.client(role), operation, "approve").status_code == 403
    approver = engine.client("approver")
    assert approver.get(f"/tasks/{task.pk}/writes/{operation.pk}/approve/").status_code == 405
    assert approver.post(f"/tasks/t_other/writes/{operation.pk}/approve/").status_code == 404
    assert engine.work(task).status == "awaiting_approval"
    decide(approver, operation, "approve")
    assert (engine.work(task).status, len(bank.ledger)) == ("completed", 1)


def test_two_people_approve_and_whoever_is_late_is_told_who_was_first(engine, bank):
    operation = engine.run(propose(refund_call(600))).operations.get()
    first, second, third = (engine.client(name, "approver") for name in ("first", "second", "third"))
    page = decide(first, operation, "approve")
    assert "1 of 2 approvals Approved by first" in words(page)
    assert "/approve/" not in page.text
    decide(second, operation, "approve")
    late = words(decide(third, operation, "reject", reason="My reason"))
    assert "This was approved by first and second" in late
    assert "My reason" in late


def test_an_edit_voids_the_form_and_the_approvals_that_came_before(engine, bank):
    shown = engine.run(propose(refund_call(600))).operations.get()
    engine.approve(shown, by="first")
    decisions.edit(engine.actor("editor", "approver"), shown.pk, shown.digest, '{"order_id": "A1", "amount": 700}')
    page = words(decide(engine.client("approver"), shown, "approve"))
    for part in ("editor edited it", "0 of 2 approvals", "for an earlier version", "Refund $700", "amount 600"):
        assert part in page


def test_beside_the_answer_stand_the_writes_as_the_records_have_them(engine, bank, open_task):
    task = engine.run(propose(refund_call(10), refund_call(30, "B2")), answer("I refunded both."))
    paid, refused = task.operations.order_by("id")
    engine.approve(paid)
    decide(engine.client("approver"), refused, "reject", reason="Too late.")
    beside = words(open_task(engine.work(task))).partition("I refunded both.")[2]
    assert "Happened Refund $10 on order A1 Did not happen: rejected Refund $30 on order B2" in beside


def test_a_write_says_why_it_waits_and_what_is_not_known(engine, bank, open_task):
    bank.after_paying = raises(OSError("a-private-error"))
    switch.set_paused(SYSTEM, True)
    task = engine.run(propose(refund_call()))
    operation = engine.approve(task.operations.get())
    assert "About to be sent An admin has paused all writes." in words(open_task(task))
    switch.set_paused(SYSTEM, False)
    engine.hurry(task)
    assert "Outcome unknown It may or may not have happened" in words(open_task(task))
    assert ["a-private-error" in open_task(task, role).text for role in ("developer", "approver")] == [True, False]
    settling.settle(engine.actor("approver"), operation.pk, False, "Not in the ledger.")
    with tasks.locked(task.pk) as locked:
        outcomes.record_tool_result(moves.read_operation(locked, operation.pk), success({"paid": True}))
    page = words(open_task(engine.work(task)))
    assert "Settled as not happened by approver" in page
    assert "Contradicted Refund $10" in page.partition("from the records")[2]


def test_a_fork_marks_what_did_not_really_run(engine, bank, open_task):
    parent = engine.run(propose(order_call()), answer("Done."))
    engine.provider.script += [propose(order_call(), refund_call()), answer("Refunded.")]
    fork = engine.work(forks.fork(engine.actor("developer"), parent.pk, 1, "shop", forks.Changes()))
    page = words(open_task(fork))
    for part in ("This is a fork", "Recorded", "A fork never runs a write", "Simulated: did not happen"):
        assert part in page
    assert "Happened" not in page


@pytest.fixture
def secretive(engine):
    """A task that has repeated a sensitive value everywhere, and waits on a write that holds it."""
    bank = Bank(sensitive=["note"])
    bank.on_read = lambda: {"note": SECRET, "padding": "x" * 5000}
    engine.serve(*bank.tools)
    first = propose(order_call(SECRET), call("refund", f'{{"note": "{SECRET}'), call(SECRET, {}, call_id=SECRET))
    first["choices"][0]["message"] |= {"content": SECRET, "reasoning_content": SECRET}
    write = propose(call("refund", {"order_id": SECRET, "amount": 5, "note": SECRET}))
    return engine.run(first, write, prompt=f"Use {SECRET}", reference=SECRET, url=f"https://desk.invalid/{SECRET}")


def test_a_sensitive_value_is_on_no_page(engine, secretive, open_task):
    def assert_hidden():
        parts = re.findall(r'hx-get="/tasks/\w+/((?:values|rounds)/[^"]+)"', open_task(secretive).text)
        pages = [open_task(secretive, path=path) for path in ("", "live/", *parts)]
        assert len(parts) >= 3
        for page in (*pages, engine.client("operator").get("/tasks/")):
            assert "secret-9921" not in page.text
            assert HIDDEN in page.text

    assert_hidden()
    engine.provider.script.append(answer(f"I could not use {SECRET}."))
    decide(engine.client("approver"), secretive.operations.get(), "reject", reason=f"Not {SECRET}")
    assert engine.work(secretive).status == "completed"
    assert_hidden()


def test_revealing_takes_the_right_and_a_post_and_is_logged(engine, secretive):
    path = f"/tasks/{secretive.pk}/reveal/"
    assert engine.client("developer").get(path).status_code == 405
    assert [engine.client(role).post(path).status_code for role in ("operator", "auditor")] == [403, 403]
    assert engine.client("operator").post(f"/tasks/{secretive.pk}/rounds/1/").status_code == 403
    page = engine.client("approver").post(path).text
    assert SECRET in page
    assert "/live/" not in page
    assert SECRET in engine.client("developer").post(f"/tasks/{secretive.pk}/rounds/2/").text
    assert Entry.objects.filter(kind="task.reveal").count() == 2


def test_a_draft_shows_no_part_of_a_sensitive_value_however_it_is_cut(engine):
    task = Task(sensitive=Mask().learn(["note"], json.dumps({"note": SECRET})).dump())
    for length in range(3, len(SECRET) + 1):
        calls = [{"name": "refund", "arguments": f'{{"{key}": "{SECRET[:length]}'} for key in ("note", "order_id")]
        for stored in ({"text": f"Use {SECRET[:length]}", "calls": []}, {"text": "", "calls": calls}):
            task.draft = json.dumps(stored)
            assert SECRET[:3] not in json.dumps(draft_of(task))


def test_an_erased_task_keeps_its_facts(engine, bank, open_task):
    task = engine.run(propose(order_call(), call("nope", {}), refund_call()), prompt="A private matter")
    engine.approve(task.operations.get())
    privacy.erase(engine.actor("admin"), [task.pk])
    page = words(open_task(task)) + words(open_task(task, path="rounds/1/"))
    assert "content was erased" in page
    assert "Approved by approver" in page
    assert "A private matter" not in page
