"""Each tutorial, followed step by step with a shell and a browser."""

import pytest
from playwright.sync_api import expect

from tests.docs.pages import blocks_of, python_of
from tests.docs.terminal import Terminal
from tests.support.product import eventually
from tests.support.provider import Provider, answer, call, http_error, propose

PATIENT = {"timeout": 60_000}


@pytest.fixture
def terminal(product):
    return Terminal(product)


def open_request(page, summary):
    """Returns the Approve button."""

    def waits():
        page.goto("/approvals/")
        return page.get_by_role("heading", name=summary).count()

    eventually(waits)
    return page.get_by_role("button", name="Approve")


def test_write_an_agent(terminal, product, sign_in):
    tutorial = "docs/tutorial-agent.md"
    init, run, add_user, serve, test = blocks_of(tutorial, "sh")
    tool, its_test = python_of(tutorial)
    terminal.run(init)
    assert terminal.run(run).startswith(blocks_of(tutorial, "text")[0])
    terminal.run(add_user)
    terminal.serve(serve)

    page = sign_in(product.url, "me")
    with page.expect_navigation():
        open_request(page, "Refund $49.00 on order A-1001").click()
    page.get_by_role("link", name="Whole task").click()
    expect(page.locator("main")).to_contain_text("$49.00 is refunded on order A-1001.", **PATIENT)
    product.kill()

    terminal.replace("my_agents.py", "support = Agent(", f"{tool}\n\nsupport = Agent(")
    terminal.replace("my_agents.py", "refund_order]", "refund_order, give_voucher]")
    terminal.append("test_my_agents.py", its_test)
    assert "3 passed" in terminal.run(test)


def test_gate_an_agent(terminal, product, sign_in):
    tutorial = "docs/tutorial-gate.md"
    init, add_users, serve, run = blocks_of(tutorial, "sh")
    (declaration, outside), [promised] = python_of(tutorial), blocks_of(tutorial, "text")
    terminal.run(init)
    terminal.append("my_agents.py", declaration)
    terminal.run(add_users)
    terminal.serve(serve)
    terminal.save("outside.py", outside)
    script, printed = terminal.start(run)

    page = sign_in(product.url, "me")
    approve = open_request(page, "Refund $20.00 on order A-1001")
    expect(page.locator("main")).to_contain_text("My keyboard arrived scratched.")
    assert printed().splitlines() == promised.splitlines()[:1]
    approve.click()
    assert (script.wait(60), printed()) == (0, promised)
    assert terminal.run(run) == promised

    terminal.replace("outside.py", "step-2", "step-3")
    terminal.start(run)
    expect(open_request(page, "Refund $20.00 on order A-1001")).to_contain_text("Approve a repeat")
    expect(page.locator("#operation header")).to_contain_text("29.00")  # It was paid once.


def as_deepseek(request):
    last = request["messages"][-1]
    if last["role"] == "user":
        return propose(call("count_stock", {"sku": "A100"}))
    if last["tool_call_id"] != request["messages"][-2]["tool_calls"][0]["id"]:
        return http_error(400, "A tool message must answer a call.")
    return answer(f"There are {last['content']} in stock.")


def open_newest_task(page, words):
    def has_them():
        page.goto("/tasks/")
        if (link := page.locator("tbody tr a").first).count():
            page.goto(link.get_attribute("href"))
        return words in page.locator("main").inner_text()

    eventually(has_them)
    return page.locator("main")


def test_record_an_agent(terminal, product, provider, sign_in):
    tutorial = "docs/tutorial-record.md"
    prepare, add_user, serve, run = blocks_of(tutorial, "sh")
    declaration, outside = python_of(tutorial)
    provider.fallback = as_deepseek
    terminal.run(prepare.replace("=...", f"={Provider.KEY}"))
    terminal.save("my_agents.py", declaration)
    terminal.replace("my_agents.py", "https://api.deepseek.com", provider.url)
    terminal.run(add_user)
    terminal.serve(serve)
    terminal.save("outside.py", outside)
    assert terminal.run(run) == "There are 12 in stock.\n"

    page = sign_in(product.url, "me")
    task = open_newest_task(page, "There are 12 in stock.")
    expect(task).to_contain_text("count_stock")
    expect(page.locator("#status")).to_contain_text("Recorded")

    terminal.replace("outside.py", "call.id", '"wrong"')
    assert terminal.start(run)[0].wait(60) == 1
    task = open_newest_task(page, "A tool message must answer a call.")
    for rule in ("unanswered_call", "orphan_result"):
        page.goto(f"/tasks/?finding={rule}")
        expect(page.locator("tbody tr")).to_have_count(1)
    page.goto("/tasks/")
    expect(page.locator("tbody tr")).to_have_count(2)
