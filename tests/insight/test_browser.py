"""The debugging pages in Chromium, served by the real program and its worker."""

import io
import json
import re

import pytest
from axe_playwright_python.sync_playwright import Axe
from PIL import Image
from playwright.sync_api import expect

from tests.support.product import Product, eventually
from tests.support.provider import answer, call, propose
from tests.support.transcripts import calls, long_log, result, says, user

AGENTS = """
import os
from loops import Agent, Model
from tests.support.bank import Bank

bank = Bank()
bank.before_paying = lambda: os._exit(9)
shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=bank.tools)
"""
DROP = """(texts) => {
  const dataTransfer = new DataTransfer();
  texts.forEach((text, n) => dataTransfer.items.add(new File([text], `file-${n}.json`)));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


@pytest.fixture(scope="module")
def console(tmp_path_factory, running_provider, chromium, pytestconfig):
    with Product(tmp_path_factory.mktemp("console")) as product:
        product.write_agents(AGENTS, running_provider)
        product.env |= {"PYTHONPATH": str(pytestconfig.rootpath), "COUNTERSIGN_REQUEST_BYTES": "600000"}
        product.add_user("dana", "developer", "operator")
        product.serve()
        yield product


@pytest.fixture
def page(console, sign_in):
    return sign_in(console.url, "dana")


def assert_accessible(page):
    page.wait_for_load_state()
    found = Axe().run(page)
    assert found.violations_count == 0, found.generate_report()


def paste(page, text):
    page.get_by_label("Paste what you have").fill(text)
    page.get_by_role("button", name="Import and check").click()


def test_a_pasted_request_opens_at_the_guilty_message(page):
    rounds = [m for n in range(70) for m in (calls((f"c{n}", "look", {"n": n})), result(f"c{n}", "ok"))]
    text = json.dumps({"messages": [user("Hi."), *rounds, result("lost", "stray"), says("Bye.")]})
    page.goto("/import/")
    paste(page, text[:-1])
    expect(page.get_by_role("alert")).to_contain_text("cut short")
    expect(page.get_by_label("Paste what you have")).to_have_value(text[:-1])
    assert_accessible(page)
    paste(page, text)
    guilty = page.locator(".finding:target")
    expect(guilty).to_contain_text("The result for lost answers no earlier call.")
    expect(guilty).to_contain_text("Restore the assistant message")
    expect(guilty).to_be_in_viewport()


def test_a_paste_longer_than_a_request_may_be_is_imported(page):
    page.goto("/import/")
    paste(page, json.dumps([user("A long paste."), says("word " * 140_000)]))
    expect(page.get_by_role("heading", level=1)).to_have_text("A long paste.")


def test_dropped_files_are_imported_and_then_found(page):
    page.goto("/import/")
    page.evaluate(DROP, [json.dumps([user(f"A dropped {word}.")]) for word in ("zeppelin", "anchor")])
    expect(page.get_by_text("2 imported")).to_be_visible()
    assert_accessible(page)
    eventually(lambda: page.goto("/search/?q=zeppelin") and page.locator("mark").count())
    assert_accessible(page)
    with page.expect_navigation():
        page.get_by_role("link", name="A dropped zeppelin.").click()
    page.goto(page.url + "source/")
    assert_accessible(page)


def test_fork_with_an_edited_result_and_compare(console, page, provider):
    provider.script += [propose(call("get_order", {"order_id": "A1"})), propose(call("refund", {"order_id": "A1"}))]
    with console.api("dana") as api:
        task = api.post("/tasks", json={"agent": "shop", "prompt": "Refund it all."}).json()["id"]
        eventually(lambda: api.get(f"/tasks/{task}").json()["answer"])
    provider.script += [propose(call("refund", {"order_id": "A1", "amount": 7})), answer("Seven it is.")]
    page.goto(f"/tasks/{task}/fork/?round=2")
    assert_accessible(page)
    page.get_by_label("Result of get_order").fill('{"ok": true, "data": {"paid": 7}}')
    page.get_by_role("button", name="Start the fork").click()
    expect(page.get_by_text("Seven it is.")).to_be_visible()
    assert [told["data"].get("paid", "simulated" in told["data"]) for told in provider.told()] == [7, True]

    page.goto(f"/tasks/{task}/compare/")
    assert_accessible(page)
    page.get_by_role("row", name=re.compile("Forked from this")).get_by_role("link").click()
    expect(page.locator("#first-divergence")).to_contain_text("Result differs")
    expect(page.locator("#first-divergence").get_by_text("data.paid7").locator("mark")).to_have_text("7")
    assert_accessible(page)
    page.goto(f"/tasks/{task}/replay/")
    assert_accessible(page)
    eventually(lambda: page.goto("/overview/") and page.get_by_text("Final answer").count())
    assert_accessible(page)


def test_e_walks_through_every_problem_of_a_long_transcript(console, page):
    page.goto(f"{console.url}/import/")
    log = "\n".join(map(json.dumps, long_log(400, failing=(137, 140, 311))))
    page.set_input_files("#files", {"name": "log.jsonl", "mimeType": "text/plain", "buffer": log.encode()})
    page.locator("#import").evaluate("form => form.requestSubmit()")
    expect(page.locator("#outline")).to_contain_text("3 failed")
    assert_accessible(page)
    for number in (137, 140, 311, 137):
        page.wait_for_load_state()
        page.keyboard.press("e")
        expect(page.locator(f"#call-{number}-1")).to_be_focused()
    page.fill("#find", "output 260.")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Round 260, result").click()
    expect(page.locator("#call-260-1")).to_be_in_viewport()
    assert_accessible(page)


def test_a_new_task_keeps_its_picture_when_another_field_is_refused(console, page):
    picture = io.BytesIO()
    Image.new("RGB", (4, 4)).save(picture, "PNG")
    page.goto(f"{console.url}/tasks/new/")
    page.fill("#id_prompt", "Look at this.")
    page.set_input_files("#attachments", {"name": "lamp.png", "mimeType": "image/png", "buffer": picture.getvalue()})
    page.get_by_text("Reference, link and context").click()
    page.fill("#id_context", "{")
    page.get_by_role("button", name="Start task").click()
    expect(page.locator("#start")).to_contain_text("This cannot be used")
    page.fill("#id_context", "")
    page.get_by_role("button", name="Start task").click()
    expect(page.locator("#rounds img")).to_have_count(1)
