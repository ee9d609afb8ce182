"""Pages offer only what applies, call each state by one name, and lose nothing that was typed."""

import pytest
from django.contrib.sessions.models import Session
from playwright.sync_api import expect

from loops.actions import accounts
from loops.models import SYSTEM, Operation
from tests.support.bank import Bank, raises, refund_call
from tests.support.pages import assert_accessible, words
from tests.support.provider import propose

FITS = ".every((box) => box.scrollWidth <= box.clientWidth)"


def pages_of(operation):
    return f"/approvals/{operation.pk}/", f"/approvals/{operation.pk}/edit/", f"/tasks/{operation.task_id}/"


@pytest.mark.parametrize(("sensitive", "offered"), [("card", False), ("order_id", True)])
def test_revealing_is_offered_only_if_something_is_hidden(engine, sensitive, offered):
    engine.serve(*Bank(sensitive=[sensitive]).tools)
    operation, client = engine.run(propose(refund_call())).operations.get(), engine.client("approver")
    assert ["Reveal hidden" in client.get(page).text for page in pages_of(operation)] == [offered] * 3


def test_what_reorders_a_title_or_a_reference_is_marked(engine, bank):
    task = engine.run(propose(refund_call()), prompt="Pay \u202e001 ❤️", reference="T-\u202e12")
    client = engine.client("both", "developer", "approver")
    for page in ("/tasks/", "/search/?agent=shop", "/approvals/", f"/tasks/{task.pk}/compare/"):
        assert "\u202e" not in client.get(page).text, page
    assert "\u202e" not in client.get(f"/tasks/{task.pk}/").text.partition("</h1>")[0]
    assert "Pay [U+202E]001 ❤️ T-[U+202E]12" in words(client.get("/tasks/"))


def test_an_unknown_outcome_has_one_name(engine, bank):
    bank.after_paying = raises(ConnectionError())
    operation = engine.approve(engine.run(propose(refund_call())).operations.get())
    client = engine.client("all", "operator", "approver", "auditor")
    for page in ("/tasks/", "/audit/", "/search/?agent=shop", *pages_of(operation)[::2]):
        shown = words(client.get(page))
        assert ("Outcome unknown" in shown, "needs reconciliation" in shown.lower()) == (True, False), page
    refused = engine.api("operator").post(
        f"/api/v1/tasks/{operation.task_id}/messages", {"content": "More.", "if_busy": "reject"}, "application/json"
    )
    assert "The task has not ended (outcome unknown)." in refused.json()["detail"]


def test_a_reason_outlives_the_sign_in_and_reaches_nobody_else(engine, bank, live_server, sign_in):
    operation = engine.run(propose(refund_call())).operations.get()
    engine.actor("sam", "approver"), engine.actor("lee", "approver")
    page = sign_in(live_server.url, "sam", engine.PASSWORD)
    page.route("**/standing/**", lambda route: route.abort())  # Or the page might notice first that it is signed out.
    page.route("**/banners/**", lambda route: route.abort())
    page.route("**/queue/**", lambda route: route.abort())

    def reject_while_signed_out_then_sign_in_as(name):
        Session.objects.all().delete()
        with page.expect_navigation():
            page.get_by_role("button", name="Reject", exact=True).click()
        expect(page.get_by_role("status")).to_contain_text("nothing was recorded")
        page.get_by_label("Name").fill(name)
        page.get_by_label("Password").fill(engine.PASSWORD)
        with page.expect_navigation():
            page.keyboard.press("Enter")

    page.goto(f"/approvals/{operation.pk}/")
    page.keyboard.press("r")
    page.keyboard.type("It was delivered intact.")
    reject_while_signed_out_then_sign_in_as("sam")
    expect(page.locator("#reason")).to_be_visible()
    expect(page.locator("#reason")).to_have_value("It was delivered intact.")
    reject_while_signed_out_then_sign_in_as("lee")
    expect(page.locator("#reason")).to_have_value("")
    assert Operation.objects.get().state == "pending"


def test_a_long_name_breaks_no_table_on_a_phone(engine, live_server, sign_in):
    long = accounts.create(SYSTEM, "a" * 70 + "@example.com", None, ["approver"], ["t" * 64], ["g" * 64])
    engine.actor("ada", "admin", "auditor")
    page = sign_in(live_server.url, "ada", engine.PASSWORD, viewport={"width": 375, "height": 700})
    for url in (f"/accounts/{long.pk}/", "/audit/log/", "/accounts/"):
        page.goto(url)
        assert page.evaluate("[document.documentElement, ...document.querySelectorAll('.table-wrap')]" + FITS), url
    assert_accessible(page)
