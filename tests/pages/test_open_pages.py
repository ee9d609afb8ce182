"""In Chromium: an open page is true, and what was typed is kept for the request it was typed for."""

import json
import re
from typing import Literal

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from loops import write_tool
from loops.actions import accounts, decisions, privacy, tasks
from loops.models import SYSTEM, Decision
from tests.support.bank import Bank, refund_call
from tests.support.office import ask, decide, now
from tests.support.provider import answer, call, propose


@pytest.fixture
def page(engine, bank, live_server, sign_in):
    engine.actor("sam", "approver", "developer", teams=["billing"])
    return sign_in(live_server.url, "sam", engine.PASSWORD)


def click(page, name):
    with page.expect_navigation():
        page.get_by_role("button", name=re.compile(f"^{name}")).click()


def sign_in_again(page, engine):
    page.get_by_label("Name").fill("sam")
    page.get_by_label("Password").fill(engine.PASSWORD)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_back_never_brings_a_note_to_the_next_request(engine, page):
    first, second = ask(engine, 10), ask(engine, 20)
    page.goto("/approvals/")
    page.click("#noting > summary")
    page.fill("#note", "Checked with the warehouse.")
    click(page, "Approve")
    page.go_back()
    expect(page.locator("#effect")).to_contain_text("$20")
    click(page, "Approve")
    notes = list(Decision.objects.values_list("operation", "note"))
    assert notes == [(first.pk, "Checked with the warehouse."), (second.pk, "")]


def test_a_reason_outlasts_a_comment_a_reveal_and_a_look_at_another_request(engine, page):
    engine.serve(*Bank(sensitive=["order_id"]).tools)
    operation, other = ask(engine), ask(engine)
    page.goto(f"/approvals/{operation.pk}/")
    page.click("#rejecting > summary")
    page.fill("#reason", "Half a")
    page.click("#commenting > summary")
    page.fill("#comment", "Asking finance.")
    click(page, "Comment")
    expect(page.locator("#comment")).to_have_value("")
    click(page, "Reveal hidden")
    page.goto(f"/approvals/{other.pk}/")
    expect(page.locator("#reason")).to_have_value("")
    page.goto(f"/approvals/{operation.pk}/")
    expect(page.locator("#reason")).to_be_visible()
    expect(page.locator("#reason")).to_have_value("Half a")


def test_a_whole_edit_outlasts_the_sign_in_and_a_second_tab_signs_in_too(engine, page):
    @write_tool
    def ship(speed: Literal["slow", "fast"], note: str, parcels: list[str]) -> None:
        """Send parcels."""

    engine.serve(ship)
    operation = engine.run(propose(call("ship", {"speed": "slow", "note": "", "parcels": ["a"]}))).operations.get()
    page.goto(f"/approvals/{operation.pk}/edit/")
    page.get_by_role("textbox", name="Note").fill("Fragile")
    click(page, "Add a row")
    page.keyboard.type("b")
    page.get_by_role("combobox", name="Speed").select_option(label="fast")
    Session.objects.all().delete()
    engine.actor("lee", "approver")  # This news has the page ask the server, and learn that its sign-in has ended.
    expect(page).to_have_url(re.compile("/login/"))

    second = page.context.new_page()
    second.goto("/search/")
    sign_in_again(page, engine)
    expect(page.locator("[name='arg.parcels.new1']")).to_have_value("b")
    assert now(operation).revision == 1
    sign_in_again(second, engine)
    expect(second).to_have_url(re.compile(r"^[^?]*/search/$"))
    second.close()
    click(page, "Save and preview")
    assert json.loads(now(operation).arguments) == {"speed": "fast", "note": "Fragile", "parcels": ["a", "b"]}


def test_withdraw_works_for_exactly_as_long_as_it_is_offered(engine, page):
    sam, lee = engine.actor("sam"), engine.actor("lee", "approver")
    withdraw = page.get_by_role("button", name="Withdraw my approval")
    operation = decide(decisions.approve, sam, ask(engine, 600))
    page.goto(f"/approvals/{operation.pk}/")
    decide(decisions.approve, lee, operation)
    expect(page.locator("#report h3")).to_contain_text("Approved")
    click(page, "Withdraw")
    assert now(operation).state == "pending"

    decide(decisions.approve, sam, operation)
    page.reload()
    expect(withdraw).to_be_enabled()
    engine.work()
    expect(page.locator("#report")).to_contain_text("Succeeded")
    expect(withdraw).to_be_disabled()


def test_a_repeat_reaches_a_task_page_past_a_resting_pointer_and_must_be_read(engine, page, monkeypatch):
    monkeypatch.setattr("console.pages.tasks.task_page._REFRESH_SECONDS", 10**12)
    operation = ask(engine, 10, "A1")
    page.goto(f"/tasks/{operation.task_id}/")
    approve, read_again = page.get_by_role("button", name="Approve"), page.get_by_label("I have read it again")
    approve.hover()
    expect(read_again).to_be_hidden()
    ask(engine, 10, "A1")
    repeat = page.locator(".decide .cautions").get_by_text("This may be a repeat")
    expect(repeat).to_be_visible(timeout=20_000)  # Sooner than the page renews itself.
    page.wait_for_timeout(1100)  # For a second, a new form ignores every click.
    approve.click()
    expect(read_again).to_be_focused()
    assert now(operation).state == "pending"
    read_again.check()
    click(page, "Approve")
    assert now(operation).state == "approved"


def test_pages_follow_an_ended_task_that_goes_on_and_its_erasure(engine, page):
    engine.serve(*Bank(sensitive=["order_id"]).tools)
    operation = engine.approve(ask(engine, prompt="My teapot broke."))
    page.goto(f"/tasks/{operation.task_id}/")
    engine.provider.script.append(answer("You are welcome."))
    tasks.follow_up(engine.actor("operator"), operation.task_id, "Thanks.")
    engine.work()
    expect(page.get_by_text("You are welcome.")).to_be_visible()

    click(page, "Reveal hidden")
    request = page.context.new_page()
    request.goto(f"/approvals/{operation.pk}/")
    for each in (page, request):
        expect(each.locator("main")).to_contain_text("teapot")
    privacy.erase(SYSTEM, [operation.task_id])
    for each in (page, request):
        expect(each.locator("main")).not_to_contain_text("teapot")
    expect(page.get_by_role("heading", name="Erased task")).to_be_visible()


def test_an_inbox_loses_a_teams_requests_with_the_team_and_keeps_what_was_typed(engine, bank, page):
    ask(engine, 10)
    engine.serve(*bank.tools, name="billing", team="billing")
    engine.run(propose(refund_call(77)), agent="billing", by=engine.actor("bea", "operator", teams=["billing"]))
    page.goto("/approvals/")
    page.click("#rejecting > summary")
    page.fill("#reason", "Half a")
    expect(page.locator("#rows li")).to_have_count(2)
    accounts.set_access(SYSTEM, engine.actor("sam").account, ["approver"], [])
    expect(page.locator("#rows li")).to_have_count(1)
    expect(page.locator("#reason")).to_have_value("Half a")
