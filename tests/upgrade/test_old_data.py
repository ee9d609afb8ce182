"""What each earlier release stored opens whole, and goes on."""

import json
import sqlite3
from decimal import Decimal

import httpx
import psycopg
import pytest

from tests.support.pages import words
from tests.support.product import eventually

pytestmark = pytest.mark.slow

STATUSES = {"queued", "running", "awaiting_approval", "needs_reconciliation", "completed", "stopped", "imported"}
STATES = {"pending", "approved", "dispatched", "succeeded", "failed", "unknown", "rejected", "expired", "cancelled"}
PAID_BEFORE = dict.fromkeys(["paid", "erased", "unanswered-settled", "unanswered", "killed-after-paying"], "30.10")
PAID_BEFORE |= {"automatic": "1", "approved-twice": "600", "edited": "20"}
PAID_THROUGH_THE_GATE = {"0.1.0": {}, "0.2.0": {"voucher": "150", "unanswered-AB7": "30"}}
PAID_AFTER = dict.fromkeys(["pending", "approved", "queued", "killed-reading"], "30.10") | {"half-approved": "600"}
TAMPERING = {
    "UPDATE loops_decision SET verdict = 'approve' WHERE verdict = 'reject'": "Decision",
    "UPDATE loops_revision SET arguments = replace(arguments, '600', '900')": "Revision 1 of",
    "UPDATE loops_message SET text = 'No, thank you.' WHERE text = 'Thank you.'": "The transcript of",
    """UPDATE loops_account SET roles = '["admin"]' WHERE username = 'second'""": "Account second differs",
}


def without_additions(today, then):
    """A later release may add fields to a document. It may also add warnings, and `seen` stands for those."""
    if isinstance(today, dict) and isinstance(then, dict):
        return {key: then[key] if key == "seen" else without_additions(today[key], then[key]) for key in then}
    if isinstance(today, list) and isinstance(then, list) and len(today) == len(then):
        return list(map(without_additions, today, then))
    return today


def assert_intact(old, *flags):
    done = old.command("verify", *flags)
    assert (done.returncode, done.stdout[:7]) == (0, "Intact:"), done.stdout + done.stderr


def assert_paid_once(old, amounts):
    ledger = [line.split() for line in (old.folder / "ledger").read_text().splitlines()]
    paid = sorted((order, Decimal(amount)) for order, amount, _ in ledger)
    assert paid == sorted(
        (order, Decimal(amount)) for order, amount in (PAID_THROUGH_THE_GATE[old.release] | amounts).items()
    )


def test_every_record_reads_as_it_did(old):
    documents, tasks = old.notes["documents"], old.notes["tasks"]
    operations = documents["/operations"]["items"]
    assert {task["status"] for task in documents["/tasks"]["items"]} >= STATUSES
    assert {operation["state"] for operation in operations} >= STATES
    old.serve("--no-worker")
    api = old.old_api("reader")
    for path, then in documents.items():
        assert without_additions(api.get(path).json(), then) == then, path
    assert old.old_api("leaver").get("/tasks").status_code == 401
    again = api.post("/imports?team=support", content=(old.folder / "transcript.json").read_bytes()).json()
    assert (again["items"][0]["task"], again["items"][0]["new"]) == (tasks["import"], False)
    body = {"agent": "shop", "prompt": "Refund paid 30.10", "reference": "paid", "context": {"shop": 7}}
    again = old.old_api("asker").post("/tasks", json=body, headers={"Idempotency-Key": "paid"})
    assert again.json()["id"] == tasks["paid"]

    browser = httpx.Client(base_url=old.url, cookies={"sessionid": old.notes["session"]}, trust_env=False, timeout=60)
    pages = ["/tasks/", "/approvals/", "/overview/", "/audit/", "/audit/log/", "/audit/operations.csv"]
    pages += [f"/tasks/{task}/" for task in tasks.values()]
    pages += [f"/{section}/{each['id']}/" for each in operations for section in ("approvals", "audit/operations")]
    for path in pages:
        page = browser.get(path)
        assert (page.status_code, "4111-1111" in page.text) == (200, False), path
    if "recording" in tasks:
        (gated,) = (each["id"] for each in operations if each["task"] == tasks["gated"])
        assert "The teapot came cracked." in words(browser.get(f"/approvals/{gated}/"))
        assert "The teapot came cracked." in words(browser.get(f"/tasks/{tasks['gated']}/"))
        assert "refunds" in words(browser.get("/evals/"))
    assert "Refund $20 on edited" in words(browser.get(f"/tasks/{tasks['edited']}/"))
    assert "Requests that expired: 1" in words(browser.get("/approvals/report/decisions/?count=expired"))
    assert "By person" in words(browser.get("/approvals/report/"))
    found = browser.get("/search/", params={"q": "parcels"}).text
    assert tasks["import"] in found and "<mark>parcels</mark>" in found

    browser.cookies.clear()
    form = {"username": "reader", "password": old.PASSWORD}
    form["csrfmiddlewaretoken"] = browser.get("/login/").cookies["csrftoken"]
    assert browser.post("/login/", data=form).is_redirect and browser.get("/audit/").status_code == 200


def test_open_work_goes_on_and_pays_once(old):
    assert_paid_once(old, PAID_BEFORE)
    old.serve()
    tasks, api = old.notes["tasks"], old.old_api("second")

    def operation(order):
        return eventually(lambda: api.get("/operations", params={"task": tasks[order]}).json()["items"])[0]

    def decide(order, verdict, **body):
        answer = api.post(f"/operations/{operation(order)['id']}/{verdict}", json=body)
        assert answer.status_code == 200, answer.text

    digests = {each["task"]: each["digest"] for each in old.notes["documents"]["/operations"]["items"]}
    for order in ("pending", "half-approved"):
        decide(order, "approve", digest=digests[tasks[order]])  # As it was shown before the upgrade.
    for order in ("queued", "killed-reading"):
        decide(order, "approve", digest=operation(order)["digest"])
    decide("unanswered", "settle", happened=True, evidence="The bank's statement.")
    old.old_api("asker").post(f"/tasks/{tasks['edited']}/messages", json={"content": "And now?"}).raise_for_status()

    going_on = [*PAID_AFTER, "unanswered", "killed-before-paying", "killed-after-paying"]
    for order in [*going_on, "edited"]:
        eventually(lambda order=order: api.get(f"/tasks/{tasks[order]}").json()["status"] == "completed")
    assert_paid_once(old, PAID_BEFORE | PAID_AFTER)
    assert {order for order in going_on if operation(order)["state"] != "succeeded"} == {"killed-before-paying"}
    assert operation("killed-before-paying")["state"] == "failed"
    assert operation("half-approved")["approved_by"] == ["first", "second"]
    [history] = [each["messages"] for each in old.provider.requests if each["messages"][-1]["content"] == "And now?"]
    assert [message["role"] for message in history[1:]] == ["user", *["assistant", "tool"] * 2, "assistant", "user"]
    never_announced = tasks["rejected"].encode()
    eventually(lambda: any(never_announced in post.body for post in old.receiver.posts))

    assert_intact(old, "--checkpoint", "checkpoint.json", "--public-key", "public-key.pem")
    assert "Traceback" not in old.log


@pytest.mark.parametrize("release", ["0.2.0"])
def test_sessions_spends_holds_and_accepted_writes_go_on(old):
    old.serve()
    calls, caller, approver = old.notes["calls"], old.old_api("asker"), old.old_api("second")

    def operation(call):
        operation_id = eventually(lambda: caller.get(f"/calls/{call['id']}").json()["operation"])
        return approver.get(f"/operations/{operation_id}").json()

    def approve(call):
        shown = operation(call)
        body = {"digest": shown["digest"], "seen": shown["seen"]}
        approver.post(f"/operations/{shown['id']}/approve", json=body).raise_for_status()

    def new_call(tool, order, **more):
        body = {"session": f"new {order}", "call_id": "1", "tool": tool}
        return caller.post("/agents/desk/calls", json=body | {"arguments": json.dumps({"order": order, **more})}).json()

    approve(calls["gated"])
    again = caller.post("/agents/desk/calls?wait=30", json=calls["gated"]["body"]).json()
    assert (again["id"], again["outcome"]) == (calls["gated"]["id"], "succeeded")

    assert operation(new_call("voucher", "too-much", amount=51))["state"] == "pending"
    within = new_call("voucher", "within", amount=50)
    eventually(lambda: operation(within)["state"] == "succeeded")

    approve(repeat := new_call("refund", "unanswered-AB7", amount=30, card="4111-1111"))
    assert operation(repeat)["repeats"] == [operation(calls["unanswered-AB7"])["id"]]
    eventually(lambda: "must finish first" in (operation(repeat)["reason"] or ""))

    (old.folder / "settled").touch()
    approver.post(f"/operations/{operation(calls['wired'])['id']}/check", json={}).raise_for_status()
    eventually(lambda: operation(calls["wired"])["state"] == "succeeded")
    for report in ({"accepted": {"reference": "L1"}}, {"ok": True}):
        caller.post(f"/calls/{calls['shipped']['id']}/report", json=report).raise_for_status()
    assert operation(calls["shipped"])["state"] == "succeeded"

    eventually(lambda: "approved" in (old.folder / "ledger").read_text().split())
    assert_paid_once(old, PAID_BEFORE | {"approved": "30.10", "gated": "30", "within": "50"})
    assert_intact(old, "--checkpoint", "checkpoint.json")


def test_an_old_bundle_still_proves_what_it_did(release, upgraded, tmp_path):
    old = upgraded(release, "sqlite").copy(tmp_path)
    assert_intact(old, "--bundle", "bundle.jsonl", "--public-key", "public-key.pem", "--checkpoint", "checkpoint.json")
    bundle = old.folder / "bundle.jsonl"
    bundle.write_text(bundle.read_text().replace("A duplicate.", "A gift card."))
    done = old.command("verify", "--bundle", bundle, "--public-key", "public-key.pem")
    assert (done.returncode, done.stdout[:13]) == (1, "Not verified.")


def test_tampering_with_old_records_is_found(old):
    with pytest.raises((sqlite3.Error, psycopg.Error), match="append-only"):
        old.sql("UPDATE audit_entry SET actor = 'eve'")
    for statement in TAMPERING:
        old.sql(statement)
    done = old.command("verify")
    assert done.returncode == 1
    assert [named for named in TAMPERING.values() if named not in done.stdout] == [], done.stdout
