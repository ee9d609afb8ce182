"""In Chromium: ordinary sentences, typed at any moment of a page's life, decide nothing."""

import time

import pytest
from playwright.sync_api import expect

from loops.actions import decisions
from loops.models import Decision
from tests.support.office import ask, decide, now
from tests.support.product import eventually

# They begin with shortcuts, hold "a" as a word, and end in the "a" and Enter that would approve.
SENTENCES = ["not a defect", "a duplicate, sent to Canada\n", "ok, a refund via Visa\n", "1 of 2 is extra"]
LONGER_THAN_A_SHORTCUT_WAITS = 500
LONGER_THAN_TYPING_LASTS = 1600


@pytest.fixture
def page(engine, bank, live_server, sign_in):
    engine.actor("sam", "approver", "operator")
    return sign_in(live_server.url, "sam", engine.PASSWORD)


@pytest.fixture
def waiting(engine, bank):
    return [ask(engine, 10), ask(engine, 400)]


def watch(page):
    """Gives a list that gains each page that is asked for and each form that is sent."""
    requests = []
    page.on("request", lambda request: request.is_navigation_request() and requests.append(request.url))
    return requests


def stop_the_clock(page):
    """The page tells typing from shortcuts by the pauses between keys, and a busy machine must not add any."""
    page.clock.pause_at(time.time() + 3600)


def write(page, sentence, delay=0):
    """Type on a page whose clock is stopped, with `delay` milliseconds after each key."""
    for key in sentence:
        page.keyboard.type(key)
        if delay:
            page.clock.run_for(delay)
    page.clock.run_for(LONGER_THAN_A_SHORTCUT_WAITS)
    page.wait_for_timeout(200)  # A form that was wrongly sent is then on its way.


def decided_by_sam():
    return list(Decision.objects.filter(account__username="sam").values_list("verdict", flat=True))


def test_a_reason_for_a_request_that_a_colleague_has_just_rejected(engine, page, waiting):
    page.goto(f"/approvals/{waiting[0].pk}/")
    decide(decisions.reject, engine.actor("lee", "approver"), waiting[0], "No.")
    expect(page.locator("#overtaken")).to_contain_text("Rejected by lee")
    requests = watch(page)
    stop_the_clock(page)
    write(page, "rnot a defect", delay=120)
    expect(page.get_by_text("You are not typing in a box")).to_be_visible()
    write(page, "\n")
    assert (requests, decided_by_sam()) == ([], [])

    page.clock.run_for(LONGER_THAN_TYPING_LASTS)
    expect(page.get_by_text("You are not typing in a box")).to_be_hidden()  # The keys then work again.
    with page.expect_navigation():
        write(page, "n")
    expect(page.locator("#effect")).to_contain_text("$400")


@pytest.mark.parametrize("moment", ["at once", "before the answer", "before the scripts"])
def test_a_reason_that_is_typed_while_the_next_request_loads(page, waiting, moment):
    page.goto(f"/approvals/{waiting[0].pk}/")
    stop_the_clock(page)
    held = []
    if moment != "at once":
        address = f"**/approvals/{waiting[1].pk}/?*" if moment == "before the answer" else "**/approvals*.js"
        page.route(address, lambda route: held.append(route), times=1)
    page.keyboard.press("j")
    if moment != "at once":
        page.clock.run_for(LONGER_THAN_A_SHORTCUT_WAITS)
        eventually(lambda: page.wait_for_timeout(50) or held)
    page.keyboard.type("rnot a defect, and sent to Canad")
    if held:
        held[0].continue_()
        page.wait_for_url(f"**/approvals/{waiting[1].pk}/?*")
    write(page, "a\n")
    assert decided_by_sam() == []


def test_a_slow_typist_whose_first_letter_did_run_its_shortcut(page, waiting):
    page.goto(f"/approvals/{waiting[0].pk}/")
    stop_the_clock(page)
    with page.expect_navigation():
        write(page, "n")
    write(page, "ot a Visa\n", delay=600)
    expect(page.locator("#effect")).to_contain_text("$400")
    assert decided_by_sam() == []


@pytest.mark.parametrize("where", ["inbox", "task"])
def test_no_sentence_does_anything_from_the_page_or_from_approve(page, waiting, where):
    page.goto(f"/approvals/{waiting[0].pk}/" if where == "inbox" else f"/tasks/{waiting[0].task_id}/")
    requests, approve = watch(page), page.get_by_role("button", name="Approve")
    stop_the_clock(page)
    for start in (page.locator("main"), approve):
        for sentence in SENTENCES:
            page.keyboard.press("Escape")
            start.focus()
            write(page, sentence)
    page.keyboard.type("no")
    approve.focus()  # As if Tab had led there.
    write(page, "\n")
    assert (requests, decided_by_sam()) == ([], [])


@pytest.mark.parametrize("where", ["inbox", "task"])
def test_only_enter_confirms_approve(page, waiting, where):
    page.goto(f"/approvals/{waiting[0].pk}/" if where == "inbox" else f"/tasks/{waiting[0].task_id}/")
    requests, approve = watch(page), page.get_by_role("button", name="Approve")
    for key in ["Space", "a", "x", "Backspace", "ArrowDown", "Control+Enter", "Shift+Enter", "Escape"]:
        approve.focus()
        page.keyboard.press(key)
        expect(approve).not_to_be_focused()
        page.keyboard.press("Escape")
    assert requests == []
    approve.focus()
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert (now(waiting[0]).state, decided_by_sam()) == ("approved", ["approve"])


def test_a_sentence_does_not_tick_that_it_was_read_again(engine, page):
    operation = ask(engine, 600, "A1")
    decide(decisions.approve, engine.actor("sam"), operation)
    decide(decisions.edit, engine.actor("lee", "approver"), operation, '{"order_id": "A1", "amount": 400}')
    page.goto(f"/approvals/{operation.pk}/")
    stop_the_clock(page)
    page.locator("#reread").focus()
    write(page, "looks wrong\n")
    expect(page.locator("#reread")).not_to_be_checked()
    assert now(operation).state == "pending"


def test_what_is_typed_in_its_box_is_sent_by_tab_and_space(page, waiting):
    page.goto(f"/approvals/{waiting[0].pk}/")
    page.keyboard.type("rnot a defect")
    page.keyboard.press("Tab")
    with page.expect_navigation():
        page.keyboard.press("Space")
    assert Decision.objects.get(verdict="reject").note == "not a defect"
