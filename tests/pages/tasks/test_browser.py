import io
import json
import re
import threading

import pytest
from playwright.sync_api import expect

from console.pages.tasks import window
from loops import Budget
from loops.actions import decisions, imports, switch
from loops.models import SYSTEM, Task
from tests.providers.loopback import DONE, delta, fragment
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.pages import assert_accessible
from tests.support.product import eventually
from tests.support.provider import answer, call, completion, http_error, propose

STREAMING_AGENT = """
import os
from loops import Agent, Model, read_tool

@read_tool
def get_order(order_id: str) -> dict:
    '''Look up an order.'''
    return {"status": "shipped"}

shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"], stream=True), tools=[get_order])
"""


@pytest.fixture
def visit(engine, live_server, sign_in):
    """visit(path) gives a browser page of an account that has every role."""
    engine.actor("everyone", "operator", "approver", "developer", "auditor", "admin")

    def visit(path, **options):
        page = sign_in(live_server.url, "everyone", **options)
        page.goto(path)
        return page

    return visit


def test_a_newcomer_asks_for_a_refund_approves_it_and_reads_the_answer(product, sign_in):
    product.serve("--demo")
    page = sign_in(product.url, "demo", re.search(r"password (\w+)", product.log)[1])
    expect(page.get_by_text("Scripted offline model.")).to_be_visible()

    def ask_for_a_refund(example):
        page.get_by_role("navigation", name="Sections").get_by_role("link", name="Tasks").click()
        page.get_by_role("link", name="New task").click()
        page.get_by_role("link", name=example).click()
        page.get_by_role("button", name="Start task").click()
        expect(page.locator("#call-1-1")).to_contain_text(re.compile("get_order.*Valid.*Succeeded", re.S))
        expect(page.locator("#status")).to_have_text("Awaiting approval")

    ask_for_a_refund("keyboard from order A-1001")
    page.get_by_role("button", name="Approve").click(delay=50)
    expect(page.locator(".answer")).to_contain_text("I have refunded $49.00 on order A-1001")
    expect(page.locator(".effects")).to_contain_text("Happened")

    ask_for_a_refund("order A-1009")
    page.get_by_text("Reject…").click()
    page.get_by_label("Reason").fill("The photo shows no scratch.")
    page.get_by_role("button", name="Reject").click()
    expect(page.locator(".answer")).to_contain_text(re.compile("I could not.*The photo shows no scratch"))
    expect(page.locator(".effects")).to_contain_text("Did not happen: rejected")

    ask_for_a_refund("order A-1009")
    page.get_by_text("Cancel task").click()
    expect(page.locator("#status")).to_have_text("Awaiting approval")
    page.get_by_role("button", name="Yes, cancel it").click()
    expect(page.locator("#status")).to_have_text("Stopped: cancelled")


def test_a_stream_appears_as_a_draft_until_it_has_ended_well(product, provider, sign_in):
    thought, seen = threading.Event(), threading.Event()

    def stream():
        yield delta(reasoning_content="Hmm.")
        thought.wait(60)
        yield delta(content="Let me look") + fragment(0, '{"order_id": "A', "c1", "get_order", type="function")
        seen.wait(60)
        yield fragment(0, '1"}') + delta("tool_calls") + DONE

    provider.script += [stream(), answer("It has shipped.")]
    product.write_agents(STREAMING_AGENT, provider)
    product.add_user("operator", "operator")
    product.serve()
    page = sign_in(product.url, "operator")
    page.keyboard.press("n")
    page.get_by_label("Message").fill("Where is A1?")
    page.get_by_label("Message").press("Control+Enter")
    expect(page.locator("#next-round")).to_contain_text("The model is thinking")
    thought.set()
    expect(page.locator("#next-round")).to_contain_text(
        re.compile('Not yet checked.*Let me look.*"order_id": "A', re.S)
    )
    expect(page.locator(".answer, #call-1-1")).to_have_count(0)
    seen.set()
    expect(page.locator(".answer")).to_contain_text("It has shipped.")
    expect(page.locator("#next-round")).to_have_count(0)


def test_updates_keep_what_was_typed_and_opened(engine, bank, visit):
    task = engine.run(propose(order_call()), propose(refund_call(600)))
    operation, page = task.operations.get(), visit(f"/tasks/{task.pk}/")
    page.locator("#round-1 .exchange > summary").click()
    page.get_by_text("Reject…").click()
    reason = page.get_by_label("Reason")
    reason.press_sequentially("Half a tho")

    engine.approve(operation)
    expect(page.locator("#call-2-1")).to_contain_text("1 of 2 approvals")
    page.keyboard.type("ught")
    edited = decisions.edit(engine.actor("approver"), operation.pk, operation.digest, '{"order_id": "A1", "amount": 9}')
    expect(page.locator(".approval h4")).to_have_text("Refund $9 on order A1")
    page.keyboard.type(".")
    expect(reason).to_have_value("Half a thought.")

    engine.approve(edited, by="second")
    expect(page.locator("#status")).to_have_text("Completed")
    page.keyboard.type(" Just")
    expect(page.get_by_label("This text was not sent")).to_have_value("Half a thought. Just")
    expect(page.locator("#exchange-1").get_by_text("Tools offered")).to_be_visible()
    expect(page).to_have_title(re.compile("^Please help"))
    expect(page.locator("#sheet")).to_have_attribute("data-live", task.pk)  # Others' writes no longer concern it.
    switch.set_paused(SYSTEM, True)
    expect(page.get_by_text("Writes are paused.")).to_be_visible()


def test_a_click_on_its_way_meets_the_approve_button_that_was_read(engine, bank, visit):
    operation = engine.run(propose(refund_call(10))).operations.get()
    page = visit(f"/tasks/{operation.task_id}/")
    page.evaluate("""() => {  // The page's clock is slowed, so that the wait does not run out on a busy machine.
        const now = performance.now.bind(performance), start = now();
        performance.now = () => start + (now() - start) / 15;
    }""")
    page.get_by_role("button", name="Approve").hover()
    with page.expect_event("console", lambda line: line.text == "withheld"):
        page.evaluate(
            """() => ["htmx:confirm", "withheld"].forEach((name) => document.addEventListener(name, (event) => {
                const heldBack = event.defaultPrevented || name === "withheld";
                if (heldBack && event.target.id === "sheet") console.log("withheld");
            }))"""
        )
        decisions.edit(engine.actor("approver"), operation.pk, operation.digest, '{"order_id": "A1", "amount": 400}')
    expect(page.locator(".approval h4")).to_have_text("Refund $10 on order A1")
    page.mouse.down()
    page.mouse.up()
    expect(page.get_by_role("alert")).to_contain_text("approver edited it")
    engine.work()
    assert bank.ledger == []


def test_a_tap_just_as_the_terms_change_approves_nothing(engine, bank, visit):
    operation = engine.run(propose(refund_call(10))).operations.get()
    page = visit(f"/tasks/{operation.task_id}/")
    page.evaluate("""() => {
        document.addEventListener("submit", (event) => { window.sent = true; event.preventDefault(); });
        document.addEventListener("htmx:afterSwap", () => {
            if (!document.querySelector(".approval h4").textContent.includes("400") || window.tapped) return;
            document.querySelector("[data-if-replaced] input").checked = true;
            document.querySelector(".approval .primary").click();
            window.tapped = true;
        });
    }""")
    decisions.edit(engine.actor("approver"), operation.pk, operation.digest, '{"order_id": "A1", "amount": 400}')
    expect(page.locator(".approval h4")).to_have_text("Refund $400 on order A1")
    assert page.evaluate("[window.tapped, window.sent]") == [True, None]
    assert eventually(lambda: page.get_by_role("button", name="Approve").click() or page.evaluate("window.sent"))


def test_the_list_and_the_count_are_live_until_the_session_ends(engine, bank, visit):
    page = visit("/tasks/")
    page.get_by_text("Filters", exact=True).click()
    page.get_by_label("Reference").fill("T-")
    engine.run(propose(refund_call()), prompt="A new one")
    expect(page.locator("tbody tr")).to_contain_text(re.compile("A new one.*Awaiting approval", re.S))
    expect(page).to_have_title("(1) Tasks · Countersign")
    expect(page.get_by_label("Reference")).to_have_value("T-")
    page.context.clear_cookies()
    engine.start()
    expect(page).to_have_url(re.compile(r"/login/\?next=/tasks/$"))


def test_keys_move_between_rows_and_problems(engine, bank, visit):
    task = engine.run(propose(order_call(), call("nope", {})), propose(order_call("B2")), completion("length", "Cut"))
    page = visit("/tasks/", permissions=["clipboard-read", "clipboard-write"], timezone_id="Asia/Tokyo")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    page.wait_for_url(f"**/tasks/{task.pk}/")
    reached = []
    for key in "jjjjkeee":
        page.keyboard.press(key)
        reached.append(page.evaluate("document.activeElement.id"))
    assert reached[1:] == ["call-1-1", "call-1-2", "call-2-1", "call-1-2", "text-3", "call-1-2", "text-3"]
    page.keyboard.press("Escape")  # Or so quick a key would count as typing.
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Next problem")
    page.keyboard.press("Escape")
    page.keyboard.type("fjoke?")
    expect(page.get_by_label("Follow-up message")).to_have_value("joke?")

    page.locator("#call-2-1 [data-copy]").first.click()
    copied = eventually(lambda: page.evaluate("navigator.clipboard.readText()"))
    assert json.loads(copied) == {"order_id": "B2"}
    started = page.locator(".byline time")
    expect(started).to_have_attribute("title", f"{task.created_at:%Y-%m-%d %H:%M:%S} UTC")
    expect(started).to_contain_text(f" {(task.created_at.hour + 9) % 12 or 12}:{task.created_at:%M}")


def test_a_link_to_a_round_outside_the_window_finds_it(engine, bank, visit, monkeypatch):
    monkeypatch.setattr(window, "SIZE", 3)
    engine.serve(*bank.tools, budget=Budget(requests=20))
    task = engine.run(*(propose(order_call(f"A{n}")) for n in range(9)))
    expect(visit(f"/tasks/{task.pk}/#call-4-1").locator("#call-4-1:target")).to_be_in_viewport()


def test_everything_works_without_script(engine, visit):
    engine.serve(*Bank(self_approval=True).tools)
    page = visit("/tasks/new/", java_script_enabled=False)
    engine.provider.script += [propose(refund_call()), answer("Refunded.")]
    page.get_by_label("Message").fill("Refund A1.")
    page.get_by_role("button", name="Start task").click()
    page.wait_for_url("**/tasks/t_*/")
    engine.work()
    page.reload()
    with page.expect_navigation():
        page.get_by_role("button", name="Approve").click()
    engine.work()
    page.reload()
    expect(page.locator(".answer")).to_contain_text("Refunded.")
    page.locator("#round-1 .exchange > summary").click()
    page.get_by_role("link", name="Open round 1").click()
    expect(page.get_by_text("Input, rebuilt")).to_be_visible()


@pytest.mark.parametrize("width", [1360, 375])
def test_no_page_has_an_accessibility_violation(engine, bank, visit, width):
    bank.after_paying = raises(OSError())
    stopped = engine.run(propose(order_call(), call("x" * 300, "{")), http_error(402), prompt="y" * 300)
    answered = engine.run(answer("Your code is ZX-99812."))
    waiting = engine.run(propose(refund_call(), refund_call(600), order_call()))
    engine.approve(waiting.operations.order_by("id").first())
    stray = [{"role": "user", "content": "Hi"}, {"role": "tool", "tool_call_id": "c", "content": "Stray"}]
    list(imports.import_file(SYSTEM, io.BytesIO(json.dumps(stray).encode()), "chat.json"))
    page = visit("/", viewport={"width": width, "height": 800})
    tasks = stopped, answered, waiting, Task.objects.get(origin="import")
    for path in ("/tasks/?agent=shop", "/tasks/new/", *(f"/tasks/{task.pk}/" for task in tasks), "/none/", "/login/"):
        page.goto(path)
        page.evaluate("document.querySelectorAll('main details:not(.menu)').forEach((fold) => (fold.open = true))")
        expect(page.locator(".on-demand > a")).to_have_count(0)
        assert_accessible(page)
