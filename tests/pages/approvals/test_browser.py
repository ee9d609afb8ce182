"""The inbox in Chromium, against the real program and its worker. Each test has a reference of its own."""

import json
import uuid
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.bank import order_call, refund_call
from tests.support.product import Product, eventually
from tests.support.provider import Provider, answer, propose

AGENTS = """
import os
from loops import Agent, Model
from tests.support.bank import Bank

bank = Bank(self_approval=True)

def hang_up():
    if bank.ledger[-1][1].startswith("lost"):
        raise ConnectionError

bank.after_paying = hang_up
shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=bank.tools)
"""


def reply(request):
    amount, order_id = next(m["content"] for m in request["messages"] if m["role"] == "user").split()
    script = propose(order_call(order_id)), propose(refund_call(int(amount), order_id)), answer("Done.")
    return script[sum(message["role"] == "assistant" for message in request["messages"])]


@pytest.fixture(scope="module")
def shop(chromium, tmp_path_factory):
    with Provider() as provider, Product(tmp_path_factory.mktemp("inbox")) as product:
        provider.fallback = reply
        product.write_agents(AGENTS, provider)
        product.env["PYTHONPATH"] = str(Path(__file__).parents[3])
        product.add_user("sam", "approver")
        product.add_user("lee", "approver", "operator")
        product.add_user("kim", "approver", "developer", "auditor", "admin")
        product.serve()
        with product.api("lee") as api:
            yield product.url, api


class Desk:
    def __init__(self, url, api, sign_in):
        self.url, self.api, self.sign_in, self.reference = url, api, sign_in, uuid.uuid4().hex[:6]

    def ask(self, amount, order="A"):
        body = {"agent": "shop", "prompt": f"{amount} {order}-{self.reference}", "reference": self.reference}
        task = self.api.post("/tasks", json=body).json()["id"]
        return eventually(lambda: self.api.get("/operations", params={"task": task}).json()["items"])[0]

    def open(self, name, **options):
        page = self.sign_in(self.url, name, **options)
        page.goto(f"/approvals/?reference={self.reference}")
        return page

    def now(self, operation):
        return self.api.get(f"/operations/{operation['id']}").json()

    def edit(self, operation, **changes):
        body = {"digest": operation["digest"], "arguments": json.dumps(json.loads(operation["arguments"]) | changes)}
        self.api.post(f"/operations/{operation['id']}/edit", json=body).raise_for_status()


@pytest.fixture
def desk(shop, sign_in):
    return Desk(*shop, sign_in)


def go(page, *keys):
    """Press keys, of which the last leads to another page."""
    with page.expect_navigation():
        for key in keys:
            page.keyboard.press(key)


def approve_button(page):
    return page.locator("#approve button")


def test_the_whole_inbox_by_keyboard(desk):
    asked = [desk.ask(10), desk.ask(20, "B"), desk.ask(30, "C"), desk.ask(600, "D"), desk.ask(50, "lost")]
    page = desk.open("sam", viewport={"width": 1280, "height": 540})
    report, effect = page.locator("#report"), page.locator("#effect")
    go(page, "j", "Enter")
    expect(effect).to_contain_text("$20")
    go(page, "k", "Enter")

    go(page, "a", "Enter")
    expect(report).to_contain_text("Succeeded")
    expect(page.locator("#next")).to_be_focused()
    assert page.evaluate("scrollY") == 0  # The focus on Next leaves the outcome in view.
    go(page, "Enter")
    expect(page.locator("#last")).to_contain_text("Succeeded")

    page.keyboard.press("r")
    page.keyboard.type("an earlier refund covers it")
    go(page, "Control+Enter")
    expect(report).to_contain_text("Rejected by sam")
    go(page, "n")

    go(page, "e")
    page.keyboard.type("12,50")
    go(page, "Enter")
    expect(page.get_by_label("Amount")).to_have_attribute("aria-invalid", "true")
    page.keyboard.type("12.50")
    go(page, "Enter")
    expect(effect).to_contain_text("$12.50")

    for outcome in ("Succeeded", "Waiting for a second person", "Outcome unknown"):
        go(page, "a", "Enter")
        expect(report).to_contain_text(outcome)
        go(page, "n")
    expect(page.locator("#no-rows")).to_be_visible()

    go(page, "2")
    for key in ("s", "Space", "Tab"):
        page.keyboard.press(key)
    page.keyboard.type("The bank shows re_1.")
    go(page, "Control+Enter")
    expect(report).to_contain_text("Settled by sam")
    assert [desk.now(o)["state"] for o in asked] == ["succeeded", "rejected", "succeeded", "pending", "succeeded"]


def test_a_held_key_or_a_double_click_never_approves_the_next_one(desk):
    asked = [desk.ask(10, order) for order in "ABC"]
    page = desk.open("sam")
    page.keyboard.press("Enter")
    page.keyboard.press("a")
    with page.expect_navigation():
        page.keyboard.down("Enter")
    for key in ["Enter", "a", "Enter"] * 3:  # Further downs with no up are repeats.
        page.keyboard.down(key)
    page.keyboard.up("Enter")
    expect(page.locator("#report")).to_contain_text("Succeeded")
    go(page, "Escape", "n")
    approve_button(page).hover()
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(page.locator("#report")).to_contain_text("Succeeded")
    assert [desk.now(operation)["approved_by"] for operation in asked] == [["sam"], ["sam"], []]


def test_two_browsers_race_and_the_loser_is_told_who_won(desk):
    operation = desk.ask(10)
    pages = {name: desk.open(name) for name in ("sam", "lee")}
    expect(pages["sam"].locator("#status")).to_contain_text("lee has this open")
    for page in pages.values():
        page.route("**/standing/**", lambda route: route.fulfill(status=204))  # Neither is warned in time.
        page.keyboard.press("a")
    with pages["sam"].expect_navigation(), pages["lee"].expect_navigation():
        for page in pages.values():
            page.evaluate("setTimeout(() => document.activeElement.click(), 100)")
    eventually(lambda: desk.now(operation)["state"] == "succeeded")
    [winner] = desk.now(operation)["approved_by"]
    expect(pages.pop(winner).get_by_role("alert")).to_have_count(0)
    expect(pages.popitem()[1].get_by_role("alert")).to_contain_text(f"approved by {winner}")
    assert desk.api.get(f"/tasks/{operation['task']}").json()["used"]["executions"] == 2  # One read, one refund.


def test_typing_folds_and_buttons_survive_live_updates_and_the_digest_is_never_swapped(desk):
    operation = desk.ask(600)
    page = desk.open("sam", viewport={"width": 1360, "height": 1200})
    page.click("#lookups > summary")
    page.keyboard.press("r")
    page.keyboard.type("Half a")
    place = approve_button(page).bounding_box()

    desk.ask(5, "B")
    lee = desk.open("lee")
    expect(page.locator("#status")).to_contain_text("lee has this open")
    go(lee, "a", "Enter")
    expect(page.locator("#status")).to_contain_text("Approved by lee. Yours is the last.")
    expect(page.locator("#rows li")).to_have_count(2)
    page.keyboard.type(" thought")
    assert approve_button(page).bounding_box() == place
    expect(page.locator("#lookups")).not_to_have_attribute("open", "")

    approve_button(page).hover()
    desk.edit(operation, amount=900)
    expect(page.locator("#status")).to_contain_text("lee edited it")
    expect(approve_button(page)).to_be_disabled()
    expect(page.locator("#approve [name=digest]")).to_have_value(operation["digest"])
    page.get_by_role("link", name="Look again").click()
    expect(page.locator("#effect")).to_contain_text("$900")
    expect(page.locator("#reason")).to_have_value("Half a thought")


def test_it_works_on_a_phone_with_no_script_and_untouched_text_stays_exact(desk):
    operation, note = desk.ask(10), "\nOne\r\ntwo\rthree \u202e\n"
    desk.edit(operation, note=note)
    page = desk.open("sam", java_script_enabled=False, viewport={"width": 375, "height": 700})
    expect(page.locator("#operation")).to_be_hidden()
    page.click("#rows a")
    page.get_by_role("link", name="Edit", exact=True).click()
    page.get_by_label("Amount").fill("9.90")
    with page.expect_navigation():
        page.get_by_role("button", name="Save and preview").click()
    expect(page.locator("#effect")).to_contain_text("$9.90")
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
    approve_button(page).click()
    eventually(lambda: desk.now(operation)["state"] == "succeeded")
    assert json.loads(desk.now(operation)["arguments"])["note"] == note


def test_every_section_and_tab_is_in_sight_at_any_width(desk):
    page = desk.open("kim")
    links, menus = page.locator(".top nav > a, .tabs a").all(), page.locator(".top nav details").all()
    assert (len(links) >= 7, len(menus)) == (True, 2)
    for width in (320, 390, 820, 1024):
        page.set_viewport_size({"width": width, "height": 700})
        for link in links:
            expect(link).to_be_in_viewport(ratio=0.99)
        for menu in menus:
            menu.locator("summary").click()
            for link in menu.locator("a").all():
                expect(link).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_axe_finds_no_violation(desk, scheme):
    def check():
        found = Axe().run(page)
        assert not found.violations_count, found.generate_report()

    desk.ask(10, "lost")
    page = desk.open("sam", color_scheme=scheme)
    go(page, "a", "Enter")
    expect(page.locator("#report")).to_contain_text("Outcome unknown")
    check()
    repeat = desk.ask(600, "lost")
    go(page, "2")
    check()
    go(page, "1")
    page.keyboard.press("r")
    check()
    desk.edit(repeat, note="\u200b")
    expect(page.locator("#changed")).to_be_visible()
    check()
    page.goto(f"/approvals/{repeat['id']}/edit/")
    page.keyboard.type("ten")
    go(page, "Enter")
    check()
    page.goto("/approvals/?tab=decided&reference=none")
    check()
