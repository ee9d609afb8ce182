"""In Chromium: a person approves what is in front of them, with its warnings, or nothing."""

from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect

from tests.support.bank import refund_call
from tests.support.product import Product, eventually
from tests.support.provider import Provider, answer, call, propose

AGENTS = """
import os, pathlib, time
from loops import Agent, Model, write_tool
from tests.support.bank import Bank

@write_tool(timeout=0.2, self_approval=True)
def ship(until: str) -> None:
    while not pathlib.Path(until).exists():
        time.sleep(0.05)

model = Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"])
shop = Agent("shop", model=model, tools=[*Bank(self_approval=True).tools, ship])
"""
PHONE = {"viewport": {"width": 390, "height": 740}}


class Shop:
    def __init__(self, product, provider, api):
        self.url, self.provider, self.api = product.url, provider, api

    def ask(self, *calls, prompt="Help.", reference=""):
        self.provider.fallback = lambda request: answer("Done.") if len(request["messages"]) > 2 else propose(*calls)
        task = self.api.post("/tasks", json={"agent": "shop", "prompt": prompt, "reference": reference}).json()["id"]
        eventually(lambda: self.api.get(f"/tasks/{task}").json()["status"] == "awaiting_approval")
        return self.api.get("/operations", params={"task": task}).json()["items"]

    def decide(self, operation, verb, **body):
        path = f"/operations/{operation['id']}/{verb}"
        self.api.post(path, json={"digest": operation["digest"], **body}).raise_for_status()

    def state(self, operation):
        return self.api.get(f"/operations/{operation['id']}").json()["state"]


@pytest.fixture(scope="module")
def shop(chromium, tmp_path_factory):
    with Provider() as provider, Product(tmp_path_factory.mktemp("warnings")) as product:
        product.write_agents(AGENTS, provider)
        product.env["PYTHONPATH"] = str(Path(__file__).parents[3])
        product.add_user("sam", "approver")
        product.add_user("lee", "approver", "operator")
        product.serve()
        with product.api("lee") as api:
            yield Shop(product, provider, api)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.parametrize("way", ["j", "Tab"])
def test_the_highlighted_request_is_the_open_one(shop, sign_in, way):
    (large,), (small,) = (shop.ask(refund_call(amount, f"{way}{amount}"), reference=way) for amount in (480, 5))
    page, held = sign_in(shop.url, "sam"), []
    page.goto(f"/approvals/?reference={way}")
    page.route(f"**/approvals/{small['id']}/?*", lambda route: held.append(route), times=1)  # A slow network.
    if way == "j":
        press(page, "j")
    else:
        page.locator(f"#row-{small['id']} a").focus()
    press(page, "a", "Enter")
    eventually(lambda: page.wait_for_timeout(50) or held)[0].continue_()
    expect(page.locator("#effect")).to_contain_text("$5 ")
    expect(page.locator("#rows [aria-current]")).to_contain_text("$5 ")
    page.wait_for_load_state()
    press(page, "a", "Enter")
    eventually(lambda: shop.state(small) == "succeeded")
    assert shop.state(large) == "pending"


def test_the_task_page_does_not_approve_past_news_that_has_not_reached_it(shop, sign_in):
    refund, announcement = shop.ask(refund_call(30, "held"), refund_call(1, "announced"))
    page = sign_in(shop.url, "sam")
    page.route("**/live/**", lambda route: route.fulfill(status=204))
    page.goto(f"/tasks/{refund['task']}/")
    button = page.locator(f"form[action*='{announcement['id']}/approve'] button")
    button.hover()
    shop.decide(refund, "reject", reason="No.")
    with page.expect_navigation():
        page.mouse.down()
        page.mouse.up()
    expect(page.get_by_text("The warnings beside this request have changed")).to_be_visible()
    expect(page.locator(".decide .cautions")).to_contain_text("An earlier write of this reply did not happen")
    assert shop.state(announcement) == "pending"


def test_a_tool_that_has_not_returned_is_never_said_to_be_over(shop, sign_in, tmp_path):
    (operation,) = shop.ask(call("ship", {"until": str(tmp_path / "go")}))
    shop.decide(operation, "approve")
    eventually(lambda: shop.state(operation) == "unknown")
    page = sign_in(shop.url, "sam")
    page.wait_for_timeout(400)  # Twice its timeout has now passed.
    page.goto(f"/approvals/{operation['id']}/")
    expect(page.locator("#sent")).to_contain_text("the tool has not returned")
    (tmp_path / "go").touch()
    expect(page.locator("#report")).to_contain_text("arrived late")


def test_on_a_phone_the_warning_and_the_request_stand_with_the_button(shop, sign_in):
    (paid,) = shop.ask(refund_call(20, "twice"))
    shop.decide(paid, "approve")
    eventually(lambda: shop.state(paid) == "succeeded")
    (repeat,) = shop.ask(refund_call(20, "twice"), prompt="It is a long story. " * 30)
    page = sign_in(shop.url, "sam", **PHONE)
    page.goto(f"/approvals/{repeat['id']}/")
    for part in ("#approve button", ".deciding .cautions", "#exact h3"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    assert page.locator("#exact h3").bounding_box()["y"] < page.locator(".deciding").bounding_box()["y"]
    expect(page.locator("#approve button")).to_contain_text("Approve a repeat")
    assert Axe().run(page).violations_count == 0


def test_a_colleagues_comment_appears_beside_the_button_and_must_be_looked_at(shop, sign_in):
    (operation,) = shop.ask(refund_call(40, "disputed"), prompt="It is a long story. " * 30)
    page = sign_in(shop.url, "sam", **PHONE)
    page.goto(f"/approvals/{operation['id']}/")
    shop.api.post(f"/operations/{operation['id']}/comments", json={"text": "Chargeback filed."}).raise_for_status()
    expect(page.locator("#changed")).to_contain_text("lee commented: “Chargeback filed.”")
    expect(page.locator("#changed")).to_be_in_viewport(ratio=1)
    expect(page.locator("#approve button")).to_be_disabled()
    with page.expect_navigation():
        page.get_by_role("link", name="Look again").click()
    expect(page.locator(".deciding .cautions").get_by_text("Chargeback filed.")).to_be_in_viewport(ratio=1)
    page.locator("#approve button").click()
    eventually(lambda: shop.state(operation) == "succeeded")


def test_comment_withdraw_and_send_back_by_keyboard(shop, sign_in):
    (operation,) = shop.ask(refund_call(600, "keys"))
    page = sign_in(shop.url, "sam")
    page.goto(f"/approvals/{operation['id']}/")
    steps = [
        ("c", "A regular.", "Control+Enter", "#comments", "A regular."),
        ("a", "", "Enter", "#report", "Waiting for a second person"),
        ("w", "", "Enter", "#needs", "It needs 2 people."),
        ("b", "Was postage included?", "Control+Enter", "#report", "Sent back by sam"),
    ]
    for key, typed, send, where, expected in steps:
        press(page, key)
        page.keyboard.type(typed)
        with page.expect_navigation():
            press(page, send)
        expect(page.locator(where)).to_contain_text(expected)
    page.goto("/agents/")
    assert Axe().run(page).violations_count == 0
