"""What helps a person judge: the order of the list, the customer's words, and where each value came from."""

import re

import pytest
from playwright.sync_api import expect

from console.pages.approvals import value_marks
from loops import Preview, ToolError, write_tool
from loops.actions import decisions, privacy, tasks
from loops.models import SYSTEM
from loops.providers.scripted import completion
from tests.gate.support import Desk, Shop
from tests.pages.approvals.test_views import address, ask, listed
from tests.support.bank import order_call, refund_call
from tests.support.pages import assert_accessible, words
from tests.support.provider import answer, call, propose


@pytest.fixture
def sam(engine):
    return engine.client("sam", "approver")


@pytest.fixture
def priced(bank):
    """A bank whose previews give an amount, unless the order is "none"."""

    def preview(_, arguments):
        order_id, amount = arguments["order_id"], arguments["amount"]
        if amount > 5000:
            raise ToolError("TOO_MUCH", "Only 5000 is left.")
        money = {} if order_id == "none" else {"amount": amount, "currency": "USD"}
        return Preview(f"Refund order {order_id}", **money)

    bank.tools[1].hooks["preview"] = preview
    bank.approvals = lambda amount: 1
    return bank


def narrating(text, *calls):
    return completion("tool_calls", text, calls)


def open_words(response):
    """The words of the conversation that are not folded."""
    conversation = re.search(r'<section id="conversation".*?</section>', response.text, re.DOTALL)[0]
    return " ".join(re.sub(r"<details.*?</details>|<[^>]*>", " ", conversation, flags=re.DOTALL).split())


def test_the_list_and_next_follow_the_chosen_order(engine, priced, sam):
    slow = engine.start(prompt="I wrote first.")
    engine.provider.script.append(answer("Which order?"))
    engine.work(slow)
    small, none = ask(engine, 9, "A"), ask(engine, 900, "none")
    engine.pass_time(60)
    tasks.follow_up(engine.actor("operator"), slow.pk, "Order B.")
    engine.provider.script.append(propose(refund_call(100, "B")))
    large = engine.work(slow).operations.get()
    # Its customer wrote before all the others, though its request came last.
    slow.messages.filter(text="Order B.").update(created_at=slow.created_at)
    tasks.follow_up(engine.actor("operator"), slow.pk, "Any news?")
    engine.work()
    larger = ask(engine, 100.5, "C")

    by_expiry = [small, none, large, larger]
    orders = {
        "": by_expiry,
        "odd": by_expiry,
        "wait": [large, small, none, larger],
        "amount": [larger, large, small, none],
    }
    for sort, expected in orders.items():
        assert listed(sam, f"sort={sort}") == [each.pk for each in expected]
        following = [sam.get(address(each, f"next/?sort={sort}")).url.split("/")[2] for each in expected[:-1]]
        assert following == [each.pk for each in expected[1:]]
    assert sam.get(address(large, "next/?sort=amount")).url.endswith("sort=amount")
    assert re.search(r"Refund order C waiting since [^R]* 100\.50 USD", words(sam.get("/approvals/")))


def test_the_customers_words_show_however_much_an_outside_agent_or_staff_have_said(engine, bank, sam):
    task = engine.run(answer("Let me see."), prompt="I only want $15 back")
    for _ in range(4):
        tasks.follow_up(engine.actor("operator"), task.pk, "One moment.", role="staff")
    engine.provider.script.append(propose(refund_call(150)))
    tasks.follow_up(engine.actor("operator"), task.pk, "Well?")
    page = sam.get(address(engine.work(task).operations.get()))
    assert "Customer I only want $15 back" in open_words(page)

    Shop().serve()
    desk = Desk(engine)
    narration = [{"role": "assistant", "content": f"Step {number}."} for number in range(45)]
    gated = desk.refund("c1", amount=150, messages=[{"role": "user", "content": "I only want $15 back"}, *narration])
    page = sam.get(address(desk.operation(gated)))
    assert open_words(page).endswith("Customer I only want $15 back Assistant Step 44.")
    assert "Found nowhere in the conversation: A1 ; 150" in words(page)


def test_each_mark_links_to_its_place_and_the_assistants_words_are_no_source(engine, bank, sam, monkeypatch):
    monkeypatch.setattr("console.pages.approvals.evidence.MOST_LOOKUPS", 1)
    bank.on_read = lambda: {"total": 80} if len(bank.reads) == 1 else {"parcel": "P-7001"}
    refund = call("refund", {"order_id": "A-17", "amount": 80, "note": "P-7001 of C-3003, and $33.10 for X-9009"})
    replies = propose(order_call("B")), propose(order_call("C")), narrating("X-9009 cost $33.10.", refund)
    task = engine.run(*replies, prompt="Order A-17 broke.", context={"customer": "C-3003"})
    page = sam.get(address(task.operations.get()))
    assert {text: link for link, text in re.findall(r'<a href="([^"]*)">((?:in|said) [^<]*)</a>', page.text)} == {
        "said only by the customer": f"#message-{task.messages.get().pk}",
        "in the result of get_order, as total": f"/tasks/{task.pk}/?at=call-1-1#call-1-1",
        "in the result of get_order, as parcel": "#call-2-1",
        "in the context, as customer": "#context",
        "said only by the assistant": "#conversation",
    }
    assert all(f'id="{anchor}"' in page.text for anchor in re.findall(r'href="#([\w-]+)"', page.text))
    assert "Said only by the assistant: 33.10 ; X-9009" in words(page)

    monkeypatch.setattr(value_marks, "MOST_SOURCES", 1)
    assert "80 found nowhere in the latest part of the conversation" in words(sam.get(address(task.operations.get())))


def test_the_task_page_warns_beside_approve_as_the_inbox_does(engine, priced, sam):
    operation = ask(engine, 150, "A-17", prompt="Bitte 150 € erstatten.")
    for path in (address(operation), f"/tasks/{operation.task_id}/"):
        assert "Found nowhere in the conversation: A-17 Found only in another currency: 150" in words(sam.get(path))


def test_a_comment_follows_a_request_that_is_asked_again_until_it_is_erased(engine, bank, sam):
    lee, first = engine.actor("lee", "approver"), ask(engine, 150)
    second, unrelated = ask(engine, 150), ask(engine, 150, "B2")
    stamp = re.search(r"stamp=(\w+)", sam.get(address(second)).text)[1]
    decisions.comment(lee, first.pk, "Chargeback filed.")
    standing = sam.get(address(second, f"standing/?view=approve&stamp={stamp}&digest={second.digest}"))
    assert "On a related request, lee commented: “Chargeback filed.”" in words(standing)
    decisions.reject(lee, first.pk, first.digest, "Not now.")
    for path in (address(second), f"/tasks/{second.task_id}/"):
        assert "lee commented on a related request : “ Chargeback filed. ”" in words(sam.get(path))
    assert "Chargeback" not in sam.get(address(unrelated)).text
    privacy.erase(SYSTEM, [engine.work(first.task).pk])
    assert "commented" not in sam.get(address(second)).text


def test_a_comment_on_a_related_request_is_masked_as_on_its_own(engine, bank, sam):
    @write_tool(subject="order_id", sensitive=["iban"])
    def pay(order_id: str, iban: str) -> None:
        """Pay."""

    engine.serve(pay)
    first, second = (
        engine.run(propose(call("pay", {"order_id": "A1", "iban": iban}))).operations.get()
        for iban in ("DE8937040044", "DE1111111111")
    )
    decisions.comment(engine.actor("lee", "approver"), first.pk, "DE8937040044 is closed.")
    assert "•••••• is closed." in words(sam.get(address(second)))


def test_an_amount_that_staff_asked_for_is_marked_as_theirs(engine, bank, sam):
    first = ask(engine, 150)
    engine.provider.script.append(propose(refund_call(15)))
    decisions.send_back(engine.actor("lee", "approver"), first.pk, first.digest, "Make it 15.")
    second = engine.work(first.task).operations.latest("id")
    assert "amount 15 said by staff" in words(sam.get(address(second)))


@pytest.mark.parametrize(("iban", "revealed"), [("DE8937040044", "in the result"), ("DE1111111111", "found nowhere")])
def test_a_hidden_value_gets_the_same_mark_whether_or_not_it_matches(engine, bank, sam, iban, revealed):
    @write_tool(sensitive=["iban"])
    def pay(iban: str) -> None:
        """Pay."""

    engine.serve(bank.tools[0], pay)
    bank.on_read = lambda: {"iban": "DE8937040044"}
    operation = engine.run(propose(order_call()), propose(call("pay", {"iban": iban}))).operations.get()
    shown = words(sam.get(address(operation)))
    assert "hidden, so not looked for" in shown
    assert not re.search(r"DE\d|nowhere|in the result", shown)
    assert revealed in words(sam.post(address(operation, "reveal/")))


def test_in_a_browser(engine, priced, live_server, sign_in, subtests):
    engine.actor("sam", "approver")
    looks = [narrating(f"Let me check number {number}.", order_call(f"A{number}")) for number in range(3)]
    replies = *looks, narrating("I will refund that now.", refund_call(150))
    task = engine.run(*replies, prompt="I only want $15 back", reference="ZD" + "4" * 190)
    operation, page = task.operations.get(), sign_in(live_server.url, "sam")

    with subtests.test("the customer's words, the look-ups and the marks are in sight, and narration is folded"):
        page.goto(address(operation))
        for part in (page.locator("#conversation").get_by_text("I only want $15 back"), page.locator(".unfound").first):
            expect(part).to_be_in_viewport(ratio=1)
        expect(page.locator("#exact .found.nowhere")).to_be_in_viewport(ratio=1)
        expect(page.locator("#call-1-1 .json-tree")).to_be_visible()
        expect(page.locator("#exact .json-text")).to_be_hidden()
        expect(page.get_by_text("Let me check number 1.")).to_be_hidden()
        expect(page.locator("#rows li")).to_contain_text(re.compile(r"waiting\s.*1 min", re.DOTALL))
        assert_accessible(page)

    for width, height in ((390, 740), (320, 568)):
        with subtests.test("a phone has the amount in sight, and the buttons within its width", width=width):
            page.set_viewport_size({"width": width, "height": height})
            page.goto(address(operation))
            amount = page.locator("#books").bounding_box()
            assert amount["y"] + amount["height"] <= min(page.locator(".deciding").bounding_box()["y"], height)
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for button in page.locator(".deciding .actions .button:visible").all():
                box = button.bounding_box()
                assert 0 <= box["x"] <= width - box["width"]

    for typed, error in (("1.000", "Do you mean 1 or 1000?"), ("6000", "Only 5000 is left.")):
        with subtests.test("an edited amount is questioned or refused beside its field", typed=typed):
            page.goto(address(operation, "edit/"))
            page.get_by_label("Amount").fill(typed)
            page.get_by_role("button", name="Save and preview").click()
            expect(page.locator(".number-field .error")).to_contain_text(error)
            expect(page.locator(".number-field .error")).to_be_in_viewport()
            expect(page.get_by_label("Amount")).to_have_value(typed)
    assert task.operations.get().digest == operation.digest

    with subtests.test("later comments cannot push an earlier one out of sight of the button"):
        for text in ("Chargeback filed, do not pay.", "I rang the customer. " * 10, "The customer rang me. " * 10):
            decisions.comment(engine.actor("lee", "approver"), operation.pk, text)
        page.set_viewport_size({"width": 390, "height": 740})
        page.goto(address(operation))
        page.locator("#approve button").scroll_into_view_if_needed()
        expect(page.locator(".cautions").get_by_text("Chargeback filed")).to_be_in_viewport(ratio=1)
