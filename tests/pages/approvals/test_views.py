import html
import json
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from console.models import Presence
from console.pages.approvals import inbox, queues
from loops import ToolError
from loops.actions import decisions, privacy, settling
from loops.audit.models import Entry
from loops.core import results
from loops.models import Operation
from loops.runner import tasks
from loops.runner.writes import moves, outcomes
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.forms import submitted
from tests.support.pages import words
from tests.support.provider import call, propose


@pytest.fixture
def sam(engine):
    return engine.client("sam", "approver")


def ask(engine, amount=10, order_id="A1", **options):
    return engine.run(propose(refund_call(amount, order_id)), **options).operations.get()


def address(operation, rest=""):
    return f"/approvals/{operation.pk}/{rest}"


def listed(client, query=""):
    return re.findall(r'id="row-(\w+)"', client.get(f"/approvals/?{query}").text)


def send(client, page, action, **typed):
    """Send a form of a page that was loaded earlier."""
    url = html.unescape(re.search(f'action="([^"]*/{action}/[^"]*)"', page.text)[1])
    return client.post(url, submitted(page.text, f"/{action}/") | typed, follow=True)


def poll(client, page):
    return client.get(html.unescape(re.search('hx-get="([^"]*/standing/[^"]*)"', page.text)[1]))


def lost(engine, bank, **options):
    bank.after_paying = raises(ConnectionError())
    return engine.approve(ask(engine, **options))


def test_only_what_i_can_approve_waits_for_me_and_the_soonest_is_first(engine, sam):
    engine.serve(*Bank(self_approval=False).tools)
    engine.serve(*Bank().tools, name="other", team="billing")
    me = engine.actor("sam")
    me.account.roles.append("operator")
    me.account.save()
    late, soon, expired, endorsed, edited = (ask(engine, 600, f"A{n}") for n in range(5))
    own = ask(engine, by=me)
    ask(engine, agent="other", by=engine.actor("kim", "operator", teams=["billing"]))
    decisions.approve(me, endorsed.pk, endorsed.digest)
    decisions.edit(me, edited.pk, edited.digest, '{"order_id": "A4", "amount": 5}')
    Operation.objects.filter(pk=soon.pk).update(expires_at=timezone.now() + timedelta(hours=1))
    Operation.objects.filter(pk=expired.pk).update(expires_at=timezone.now())

    assert listed(sam) == [soon.pk, late.pk]
    assert listed(sam, "tab=decided") == [endorsed.pk]
    assert queues.waiting_count(me.account) == 2
    page = sam.get(address(own))
    assert "someone who neither asked for it nor changed it" in words(page)
    assert "/approve/" not in page.text


def test_others_read_without_controls_and_another_team_finds_nothing(engine, sam):
    engine.serve(*Bank().tools, team="billing")
    operator = engine.client("operator", teams=["billing"])
    operation = ask(engine)
    for client in (operator, engine.client("ada", "auditor", "approver")):
        page = client.get(address(operation))
        assert "Refund $10 on order A1" in words(page)
        assert "Only an approver" in words(page)
        assert 'name="digest"' not in page.text
        for action in ("approve", "reject", "edit", "settle", "check"):
            assert (
                client.post(
                    address(operation, f"{action}/"), {"digest": operation.digest, "happened": "yes"}
                ).status_code
                == 403
            )
    for rest in ("", "standing/", "next/", "edit/"):
        assert sam.get(address(operation, rest)).status_code == 404
    assert "Refund" not in words(sam.get(f"/approvals/?tab=decided&after={operation.pk}"))
    assert sam.get(address(operation, "approve/")).status_code == 405


def test_the_page_reads_in_order_and_hides_no_character(engine, bank, sam):
    engine.approve(ask(engine, 20), by="lee")
    sneaky = call("refund", {"order_id": "A1", "amount": 5, "note": "<b>\u202egnp\x00"})
    replies = propose(order_call()), propose(refund_call(5000, "B2"), sneaky)
    task = engine.run(*replies, prompt="It broke.", reference="T-7", url="https://desk.example/7")
    page = sam.get(address(task.operations.get()))
    expected = [
        "Whole task",
        "Refund $5 on order A1 Paid 980 → 975",
        "It broke.",
        "<b> U+202E gnp U+0000",
        "get_order",
        "Only 1000 is left.",
        "Others like it Succeeded Refund $20 on order A1",
        "approved by lee",
        "This may be a repeat. One write like it was already sent.",
        "An earlier write of this reply did not happen",
        "Approve a repeat",
    ]
    assert re.search(".*".join(map(re.escape, expected)), words(page))
    assert 'href="https://desk.example/7"' in page.text
    assert "\u202e" not in page.text


def test_filters_narrow_the_list_and_outlive_a_decision(engine, bank, sam):
    engine.serve(*bank.tools, name="other")
    elsewhere = ask(engine, agent="other")
    first, second = (ask(engine, order_id=order, reference="T&1") for order in ("B", "C"))
    assert listed(sam, "agent=other") == [elsewhere.pk]
    assert listed(sam, "tool=nothing%00&page=-3") == []
    decided = send(sam, sam.get("/approvals/", {"reference": " T&1 "}), "approve")
    assert decided.request["PATH_INFO"] == address(first)
    following = sam.get(html.unescape(re.search('href="([^"]*/next/[^"]*)"', decided.text)[1]))
    assert following.url == address(second, f"?tab=waiting&reference=T%261&after={first.pk}")


def test_next_skips_down_the_list_and_avoids_what_a_colleague_has_open(engine, bank, sam):
    a, b, c = (ask(engine, order_id=order) for order in "ABC")
    assert c.pk in sam.get(address(b, "next/")).url
    lee = engine.client("lee", "approver")
    poll(lee, lee.get(address(b)))
    engine.approve(a, by="sam")
    assert c.pk in sam.get(address(a, "next/")).url
    assert "lee has this open" in words(sam.get(address(b)))
    assert "has this open" not in words(lee.get(address(b)))
    Presence.objects.update(seen_at=timezone.now() - timedelta(minutes=1))
    assert "lee has" not in words(sam.get(address(b)))


def test_a_form_sent_twice_approves_once_and_a_colleague_is_told_who_was_first(engine, bank, sam):
    operation, lee = ask(engine), engine.client("lee", "approver")
    page, lees_page = sam.get(address(operation)), lee.get(address(operation))
    send(sam, page, "approve")
    decided = send(sam, page, "approve")
    assert (decided.status_code, "/approve/" in decided.text) == (200, False)
    engine.work()
    assert "Succeeded Approved by sam." in words(poll(sam, decided))
    late = send(lee, lees_page, "reject", reason="Too dear.")
    assert late.status_code == 409
    assert "This was approved by sam" in words(late)
    assert "What you typed Too dear." in words(late)
    assert len(bank.ledger) == 1


def test_i_see_that_it_waits_for_a_second_person_and_then_that_it_was_declined(engine, bank, sam):
    operation = ask(engine, 600)
    decided = send(sam, sam.get(address(operation)), "approve")
    assert "Waiting for a second person" in words(decided)
    bank.before_paying = raises(ToolError("CLOSED", "The card is closed."))
    engine.approve(operation, by="lee")
    assert "Declined: it did not happen The card is closed. Approved by sam and lee." in words(poll(sam, decided))


def test_what_changed_after_my_approval_must_be_read_again(engine, bank, sam):
    operation = ask(engine)
    decided = send(sam, sam.get(address(operation)), "approve")
    bank.ledger.append(("elsewhere", "A1", 100))
    engine.work()
    live = poll(sam, decided)
    assert "Changed meanwhile" in words(live)
    assert "<form" not in live.text
    again = words(sam.get(address(operation)))
    assert re.search("900 → 890.*The effect changed.*1000 → 990.*I have read it again", again)


def test_an_edit_by_a_colleague_never_reaches_my_form(engine, bank, sam):
    operation = ask(engine)
    page = sam.get(address(operation))
    decisions.edit(engine.actor("lee", "approver"), operation.pk, operation.digest, '{"order_id":"A1","amount":99}')
    operation.refresh_from_db()
    live = poll(sam, page)
    assert "lee edited it. Look again" in words(live)
    assert operation.digest not in live.text
    refused = send(sam, page, "approve")
    assert refused.status_code == 409
    assert "I have read it again" in words(refused)
    assert not operation.approvals()


def test_a_warning_that_came_after_i_looked_stops_my_approval(engine, bank, sam):
    first, second = engine.run(propose(refund_call(), refund_call(5, "B2"))).operations.order_by("id")
    page = sam.get(address(second))
    decisions.reject(engine.actor("lee", "approver"), first.pk, first.digest, "No.")
    refused = send(sam, page, "approve")
    assert refused.status_code == 409
    assert send(sam, refused, "approve").status_code == 200
    assert second.approvals()


def test_a_comment_that_came_after_i_looked_appears_and_stops_my_approval(engine, bank, sam):
    operation, lee = ask(engine), engine.actor("lee", "approver")
    decisions.comment(lee, operation.pk, "A regular.")
    page, task_page = sam.get(address(operation)), sam.get(f"/tasks/{operation.task_id}/")
    decisions.comment(lee, operation.pk, "Chargeback filed.")
    assert "had it open. lee commented: “Chargeback filed.” Look again" in words(poll(sam, page))
    for stale in (task_page, page):
        refused = send(sam, stale, "approve")
        assert "lee commented on this request meanwhile" in words(refused)
        assert "lee commented: “ Chargeback filed. ” lee commented: “ A regular. ”" in words(refused)
    assert not operation.approvals()
    assert send(sam, refused, "approve").status_code == 200
    assert operation.approvals()


@pytest.mark.parametrize("sends_seen", [True, False])
@pytest.mark.parametrize(("commenters", "status"), [(["sam"], 200), (["lee"], 409), (["lee", "sam"], 409)])
def test_a_program_is_stopped_by_a_colleagues_comment_and_not_by_its_own(engine, bank, commenters, status, sends_seen):
    api, path = engine.api("sam", "approver"), f"/api/v1/operations/{ask(engine).pk}"
    read = api.get(path).json()
    for name in commenters:
        decisions.comment(engine.actor(name, "approver"), read["id"], "Wait.")
    body = {"digest": read["digest"], "seen": read["seen"] if sends_seen else None}
    assert api.post(f"{path}/approve", body, "application/json").status_code == status
    if status == 409:
        body["seen"] = api.get(path).json()["seen"]
        assert api.post(f"{path}/approve", body, "application/json").status_code == 200


def test_a_colleagues_approval_asks_me_to_look_again_only_if_it_has_a_note(engine, bank, sam):
    bank.approvals = lambda amount: 3
    operation = ask(engine)
    page = sam.get(address(operation))
    engine.approve(operation, by="lee")
    assert "Look again" not in words(poll(sam, page))
    decisions.approve(engine.actor("kim", "approver"), operation.pk, operation.digest, note="If it came back.")
    assert "kim approved, and noted: “If it came back.” Look again" in words(poll(sam, page))


def test_an_approved_write_says_that_it_waits_for_an_earlier_one(engine, bank, sam):
    second = engine.run(propose(refund_call(), refund_call(5, "B2"))).operations.latest("id")
    assert "It waits for an earlier write" in words(sam.get(address(engine.approve(second))))


def test_a_rejection_needs_a_reason_and_keeps_one_that_is_too_long(engine, bank, sam):
    page = sam.get(address(ask(engine)))
    assert "This is required." in words(send(sam, page, "reject", reason=" "))
    refused = send(sam, page, "reject", reason="x" * 2001)
    assert (refused.status_code, submitted(refused.text, "/reject/")["reason"]) == (422, "x" * 2001)
    assert "Rejected by sam Too late." in words(send(sam, page, "reject", reason="Too late."))


@pytest.mark.parametrize(
    ("amount", "error"), [("12,50", "like 1250.50"), ("-1", "greater than 0"), ("5000", "Only 1000 is left.")]
)
def test_a_refused_edit_keeps_what_was_typed(engine, bank, sam, amount, error):
    operation = ask(engine)
    typed = {"arg.amount": amount, "arg.note": "Goodwill"}
    refused = send(sam, sam.get(address(operation, "edit/")), "edit", **typed)
    assert refused.status_code == 422
    assert error in words(refused)
    assert submitted(refused.text, "/edit/").items() >= typed.items()
    assert "/approve/" not in refused.text
    assert "Refund $7.50 on order A1 Paid 1000 → 992.50" in words(send(sam, refused, "edit", **{"arg.amount": "7.50"}))
    assert not bank.ledger


def test_an_edit_that_changes_nothing_keeps_the_approvals(engine, bank, sam):
    operation = engine.approve(ask(engine, 600), by="lee")
    send(sam, sam.get(address(operation, "edit/")), "edit")
    assert Operation.objects.get().digest == operation.digest


def test_my_edit_is_laid_over_a_colleagues_and_not_saved_unseen(engine, bank, sam):
    operation = ask(engine)
    page = sam.get(address(operation, "edit/"))
    decisions.edit(engine.actor("lee", "approver"), operation.pk, operation.digest, '{"order_id":"A1","amount":3}')
    refused = send(sam, page, "edit", **{"arg.note": "Mine"})
    assert (refused.status_code, "lee edited it" in words(refused)) == (409, True)
    send(sam, refused, "edit")
    assert json.loads(Operation.objects.get().arguments) == {"order_id": "A1", "amount": 3, "note": "Mine"}


def test_sensitive_values_show_only_when_revealed_and_only_for_that_task(engine, sam):
    engine.serve(*Bank(sensitive=["note", "amount"]).tools)
    ask(engine, 123.45)
    refund = call("refund", {"order_id": "A1", "amount": 77.77, "note": "4111-1111"})
    operation = engine.run(propose(refund), prompt="My card is 4111-1111.").operations.get()
    page, editing = sam.get(address(operation)), sam.get(address(operation, "edit/"))
    for response in (page, editing, poll(sam, page), sam.get("/approvals/queue/")):
        assert not re.search(r"4111-1111|123\.45|77\.77", response.text)
    for revealed in (send(sam, page, "reveal"), send(sam, editing, "edit", reveal="1")):
        assert "4111-1111" in revealed.text
        assert "123.45" not in revealed.text
    assert Entry.objects.filter(kind="task.reveal").count() == 2
    send(sam, editing, "edit", **{"arg.amount": "5"})
    operation.refresh_from_db()
    assert json.loads(operation.arguments) == {"order_id": "A1", "amount": 5, "note": "4111-1111"}


def test_a_model_cannot_hide_an_amount_without_a_warning(engine, sam):
    """A number this long may be a card's, so it stays hidden where it equals a sensitive value."""
    bank = Bank(sensitive=["note"])
    bank.paid = lambda order_id: 10**9
    engine.serve(*bank.tools)
    honest, sly = (
        engine.run(propose(call("refund", {"order_id": order, "amount": 90000000, "note": note}))).operations.get()
        for order, note in [("A1", "4111"), ("A2", "90000000")]
    )
    assert "is hidden" not in words(sam.get(address(honest)))
    page = sam.get(address(sly))
    for response in (page, sam.get(f"/tasks/{sly.task_id}/")):
        assert "The number for amount is hidden" in words(response)
    revealed = words(send(sam, page, "reveal"))
    assert "Refund $90000000" in revealed and "is hidden" not in revealed


def test_an_unknown_outcome_is_checked_again_and_settled(engine, bank, sam):
    operation = lost(engine, bank)
    page = sam.get("/approvals/?tab=unknown")
    assert re.search("Sent 20.*Last checked 20.*Did this happen", words(page))
    checked = send(sam, page, "check", evidence="Half typed")
    assert submitted(checked.text, "/settle/")["evidence"] == "Half typed"
    engine.work()
    assert Operation.objects.get().checked_at > operation.checked_at
    assert send(sam, page, "settle", evidence="re_1").status_code == 422
    assert "Settled by sam, with this evidence: re_1" in words(
        send(sam, page, "settle", happened="yes", evidence="re_1")
    )
    assert listed(sam, "tab=unknown") == []


def test_did_not_happen_must_wait_and_without_a_hook_there_is_no_check(engine, bank, sam):
    del bank.tools[1].hooks["reconcile"]
    operation = lost(engine, bank)
    Operation.objects.update(tool_ended=False)
    page = sam.get(address(operation))
    assert "must wait until" in words(page)
    assert "Check again" not in words(page)
    refused = send(sam, page, "settle", happened="no", evidence="Not there.")
    assert refused.status_code == 409
    assert submitted(refused.text, "/settle/").items() >= {"happened": "no", "evidence": "Not there."}.items()


def test_a_contradicted_outcome_returns_to_the_unknown_queue(engine, bank, sam):
    operation = lost(engine, bank)
    engine.pass_time(61)
    settling.settle(engine.actor("lee", "approver"), operation.pk, False, "Not there.")
    with tasks.locked(operation.task_id) as task:
        outcomes.record_tool_result(moves.read_operation(task, operation.pk), results.success({"id": "re_9"}))
    assert re.search("lee found that this did not happen.*re_9", words(sam.get("/approvals/?tab=unknown")))


def test_lists_are_bounded_and_their_queries_do_not_grow(engine, bank, sam, monkeypatch):
    monkeypatch.setattr(inbox, "PAGE_SIZE", 4)

    def queries():
        for _ in range(3):
            ask(engine)
            engine.approve(ask(engine))
        with CaptureQueriesContext(connection) as captured:
            for query in ("", "?tab=decided", "queue/"):
                sam.get(f"/approvals/{query}")
        return len(captured)

    assert queries() == queries()
    assert [len(listed(sam, f"page={page}")) for page in (1, 2, 3)] == [4, 2, 0]


def test_an_operation_whose_content_was_erased_can_still_be_opened(engine, bank, sam):
    task = engine.run(propose(order_call()), propose(refund_call(), refund_call(5000, "B2")))
    operation = engine.approve(task.operations.get())
    privacy.erase(engine.actor("admin"), [task.pk])
    assert "refund (erased) Succeeded" in words(sam.get(address(operation)))


def test_a_forms_address_opened_in_a_browser_leads_to_its_page_and_decides_nothing(engine, bank, sam):
    operation = ask(engine)
    on_the_task = f"/tasks/{operation.task_id}/"
    for form, its_page in (
        (address(operation, f"approve/?digest={operation.digest}"), address(operation)),
        (f"{on_the_task}writes/{operation.pk}/approve/", on_the_task),
    ):
        response = sam.get(form, headers={"Accept": "text/html,*/*;q=0.8"}, follow=True)
        assert (response.status_code, response.redirect_chain) == (200, [(its_page, 302)])
    assert not operation.decisions.exists()


def test_only_an_effect_that_came_to_nothing_is_struck_out(engine, bank, sam):
    done, rejected, waiting = (ask(engine, amount) for amount in (1, 2, 3))
    decisions.reject(engine.actor("approver"), rejected.pk, rejected.digest, "No.")
    engine.approve(done)
    struck = [' void"' in sam.get(address(operation)).text for operation in (done, rejected, waiting)]
    assert struck == [False, True, False]


def test_the_inbox_offers_a_new_task_to_those_who_may_start_one(engine, bank):
    assert "New task" in words(engine.client("operator").get("/approvals/"))
    assert "New task" not in words(engine.client("auditor").get("/approvals/"))
