"""Pages are told of changes, in a real browser."""

import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from console.live import changes
from console.live.watcher import watcher
from loops.actions import accounts, switch
from loops.models import SYSTEM, WriteSwitch
from loops.outbox.models import Delivery
from tests.support.bank import refund_call
from tests.support.product import eventually
from tests.support.provider import answer, propose

SOON = {"timeout": 30_000}


def connections():
    with watcher._lock:
        return len(set().union(*watcher._listeners.values()))


@contextmanager
def buffering_proxy(upstream):
    """It passes an answer on only once it is whole."""

    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            options = {"headers": dict(self.headers), "content": body, "trust_env": False, "timeout": 120}
            answer = httpx.request(self.command, upstream + self.path, **options)
            self.send_response(answer.status_code)
            for name, value in answer.headers.multi_items():
                if name != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.content)

        do_POST = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as server:
        server.handle_error = lambda *_: None  # The browser drops requests that it no longer needs.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_ten_tabs_share_one_connection_and_each_hears_of_its_task(engine, bank, live_server, sign_in):
    tasks = [engine.start(answer(f"Answer {number}.")) for number in range(10)]
    browser = sign_in(live_server.url, engine.actor("operator").name).context
    tabs = [browser.new_page() for _ in tasks]
    for tab, task in zip(tabs, tasks, strict=True):
        tab.goto(f"/tasks/{task.pk}/")
    eventually(lambda: connections() == 1 and all(task.pk in watcher._listeners for task in tasks))
    engine.work()
    for number, tab in enumerate(tabs):
        expect(tab.get_by_text(f"Answer {number}.")).to_be_visible(**SOON)


def test_a_quiet_page_asks_for_nothing(engine, bank, live_server, sign_in):
    task = engine.run(propose(refund_call()))
    page = sign_in(live_server.url, engine.actor("operator").name)
    # A new page catches up on its two topics, and does so twice if the page before it was listening to one of them.
    page.goto("about:blank")
    with page.expect_response(lambda response: "/live/" in response.url):
        page.goto(f"/tasks/{task.pk}/")
    page.wait_for_timeout(2000)  # Only what comes after catching up counts.
    asked = []
    page.on("request", lambda request: "/live/" in request.url and asked.append(request.url))
    page.wait_for_timeout(2000)
    assert asked == []


@pytest.mark.parametrize("shares_workers", [True, False])
def test_behind_a_proxy_that_buffers(engine, bank, live_server, sign_in, shares_workers):
    task = engine.start(answer("Through the proxy."))
    with buffering_proxy(live_server.url) as url:
        page = sign_in(url, engine.actor("operator").name)
        if not shares_workers:
            page.add_init_script("delete window.SharedWorker")
        with page.expect_response(lambda response: "/live/" in response.url):
            page.goto(f"/tasks/{task.pk}/")
        engine.work()
        expect(page.get_by_text("Through the proxy.")).to_be_visible(**SOON)


def test_the_system_page_follows_the_switch_and_the_count(engine, bank, live_server, sign_in):
    page = sign_in(live_server.url, engine.actor("admin").name)
    page.goto("/system/")
    switch.set_paused(SYSTEM, True)
    expect(page.get_by_text("Resuming sends 0 approved writes")).to_be_visible(**SOON)
    expect(page.locator("#switch-title")).to_have_text("Writes Paused")
    page.get_by_role("button", name="Resume writes").hover()
    engine.approve(engine.run(propose(refund_call())).operations.get())
    expect(page.get_by_text("Resuming sends 1 approved write,")).to_be_visible(**SOON)
    page.wait_for_timeout(1100)  # A button that has just changed ignores the pointer.
    page.get_by_role("button", name="Resume writes").click()
    expect(page.get_by_text("You resumed writes.")).to_be_visible(**SOON)
    engine.work()
    assert len(bank.ledger) == 1


def test_resume_sends_no_write_that_the_page_did_not_count(engine, bank):
    admin = engine.client("admin")
    switch.set_paused(SYSTEM, True)
    counted = admin.get("/system/").context["counted"]
    engine.approve(engine.run(propose(refund_call())).operations.get())
    refused = admin.post("/system/resume/", {"counted": counted}, follow=True)
    assert "nothing was resumed" in refused.text and "Resuming sends 1 approved write," in refused.text
    assert WriteSwitch.is_paused()
    admin.post("/system/resume/", {"counted": refused.context["counted"]})
    engine.work()
    assert len(bank.ledger) == 1


def test_the_deliveries_page_is_live(engine, bank, live_server, sign_in):
    task = engine.run(answer("Done."))
    page = sign_in(live_server.url, engine.actor("admin").name)
    page.goto("/deliveries/")
    delivery = Delivery.objects.create(event="task.ended", channel="webhook", task=task)
    expect(page.locator(f"#delivery-{delivery.pk}")).to_contain_text("Address gone", **SOON)  # None is configured.
    Delivery.objects.update(progress="delivered", due_at=None)
    expect(page.locator(f"#delivery-{delivery.pk}")).to_contain_text("Delivered", **SOON)


def test_a_page_says_when_the_server_is_gone_and_leaves_with_its_account(engine, bank, live_server, sign_in):
    operator = engine.actor("operator")
    leaving, staying = sign_in(live_server.url, operator.name), sign_in(live_server.url, engine.actor("admin").name)
    eventually(lambda: connections() == 2)
    accounts.set_active(SYSTEM, operator.account, False)
    leaving.wait_for_url("**/login/**", **SOON)
    live_server.stop()
    expect(staying.locator("#offline")).to_be_visible(**SOON)


def test_another_teams_task_never_changes(engine, live_server, monkeypatch):
    engine.serve(team="billing")
    task = engine.start(by=engine.actor("insider", "operator", teams=["billing"]))

    def ask(name, query):
        cookies = {"sessionid": engine.client(name, "operator").cookies["sessionid"].value}
        return httpx.get(f"{live_server.url}/changes/?{query}", cookies=cookies, trust_env=False, timeout=60)

    assert list(ask("insider", f"{task.pk}=").json()) == [task.pk]
    monkeypatch.setattr(changes, "HOLD_SECONDS", 0.3)
    monkeypatch.setattr(changes, "KEEP_ALIVE_SECONDS", 0.1)
    held = ask("outsider", f"{task.pk}=")
    assert (held.json(), held.text[0]) == ({}, " ")
    assert [ask("insider", query).status_code for query in ("a%00b=", "tasks=&rest=nan")] == [422, 422]


def test_the_badges_of_a_batch_are_live(engine, bank, live_server, sign_in):
    first, second = engine.run(propose(refund_call(), refund_call(order_id="A2"))).operations.order_by("id")
    page = sign_in(live_server.url, engine.actor("approver").name)
    page.goto(f"/approvals/{second.pk}/")
    before = page.locator("#batch .badge").inner_text()
    engine.approve(first)
    expect(page.locator("#batch .badge")).to_have_text(re.compile("Done|Succeeded"), **SOON)
    assert not re.search("Done|Succeeded", before)
