"""Run by an earlier release's code, in a scratch folder: leave data in every state, note how it reads, and be killed.

The argument is the release's number, and the names imported here are its own. A task's reference names its order.
"""

import json
import os
import signal
import sys
import threading
import time
from pathlib import Path

import django

django.setup()

from django.core.management import call_command  # noqa: E402
from django.test import Client  # noqa: E402
from django.utils import timezone  # noqa: E402

import loops  # noqa: E402
from loops.actions import accounts, forks, privacy, switch  # noqa: E402
from loops.models import Actor, Operation, Task  # noqa: E402
from loops.runner import sweeper  # noqa: E402

IS_FIRST = sys.argv[1] == "0.1.0"
if IS_FIRST:
    from loops.insight import upkeep as indexing
    from loops.runner import loop as worker

    SYSTEM = None
else:
    from loops.ingest.bodies import Ending

    from loops import indexing
    from loops.actions import claims, recording, suites
    from loops.models import SYSTEM
    from loops.runner import agent_registry, worker

ROLES = {
    "asker": ["operator"],
    "first": ["approver"],
    "second": ["approver"],
    "reader": ["developer", "auditor", "admin"],
    "leaver": ["approver"],
}
tokens, tasks, calls = {}, {}, {}


def api(name, path, body=None, **headers):
    client = Client(headers={"Host": "127.0.0.1", "Authorization": f"Bearer {tokens[name]}", **headers})
    url = f"/api/v1{path}"
    response = client.get(url) if body is None else client.post(url, body, "application/json")
    assert response.status_code < 300, response.text
    return response.json()


def queue(order, amount="30.10"):
    body = {"agent": "shop", "prompt": f"Refund {order} {amount}", "reference": order, "context": {"shop": 7}}
    tasks[order] = api("asker", "/tasks", body, **{"Idempotency-Key": order})["id"]


def start(order, amount="30.10"):
    queue(order, amount)
    worker.work(tasks[order])


def decide(order, verdict, by="first", work=True, **body):
    operation = Operation.objects.get(task=tasks[order])
    digest = {} if verdict == "settle" else {"digest": operation.digest}
    api(by, f"/operations/{operation.pk}/{verdict}", body | digest)
    if work:
        worker.work(tasks[order])


def leave_ended_work():
    for order in ("expired", "no-balance", "rejected", "cancelled", "edited"):
        start(order)
    for order in ("paid", "closed", "declined", "unanswered-settled", "erased"):
        start(order)
        decide(order, "approve", by="leaver")
    start("automatic", "1")
    start("approved-twice", "600")
    decide("approved-twice", "approve")
    decide("approved-twice", "approve", by="second")
    decide("rejected", "reject", reason="The photo shows no scratch.")
    decide("edited", "edit", arguments='{"order": "edited", "amount": 20, "card": "4111-1111"}')
    decide("edited", "approve", by="second")
    decide("unanswered-settled", "settle", happened=True, evidence="The bank's statement.")
    api("asker", f"/tasks/{tasks['cancelled']}/cancel", {})
    api("asker", f"/tasks/{tasks['paid']}/messages", {"content": "Thank you."})
    time.sleep(1)
    sweeper.expire_operations()
    for order in ("expired", "cancelled", "paid"):
        worker.work(tasks[order])


def administer(reader):
    tasks["fork"] = forks.fork(reader, tasks["paid"], 2, "shop", forks.Changes()).pk
    worker.work(tasks["fork"])
    tasks["import"] = api("reader", "/imports?team=support", Path("transcript.json").read_text())["items"][0]["task"]
    while indexing.take_batch():
        pass
    privacy.erase(reader, [tasks["erased"]])
    accounts.set_active(reader, accounts.find("leaver"), False)
    switch.set_paused(reader, True)
    switch.set_paused(reader, False)


def gate(tool, order, **more):
    """Each call has a session of its own, named like its order."""
    body = {"session": order, "call_id": "1", "tool": tool, "arguments": json.dumps({"order": order, **more})}
    made = api("asker", "/agents/desk/calls", body)
    tasks[order], calls[order] = made["task"], {"id": made["id"], "body": body}
    worker.work(made["task"])


def record(asker, session, text, arguments):
    """What the recording proxy does with one request, and with a reply that proposes a refund."""
    caller, now = recording.Caller(asker.account, agent_registry.agents()["desk"]), timezone.now()
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    call = {"id": "1", "type": "function", "function": {"name": "refund", "arguments": arguments}}
    reply = {"choices": [{"finish_reason": "tool_calls", "message": {"role": "assistant", "tool_calls": [call]}}]}
    request = recording.read_request(caller, "chat/completions", json.dumps(body).encode())
    begun = recording.begin(caller, request, session, now, patient=False)
    recording.finish(caller, request, begun, Ending(now, timezone.now(), 200, json.dumps(reply).encode()))
    tasks["recording"] = begun.task_id


def leave_later_work(reader):
    """What the first release could not store."""
    asker = Actor(accounts.find("asker"))
    record(asker, "gated", "The teapot came cracked.", '{"order": "gated", "amount": 30, "card": "4111-1111"}')
    gate("refund", "gated", amount=30, card="4111-1111")
    gate("voucher", "voucher", amount=150)
    gate("refund", "unanswered-AB7", amount=30, card="4111-1111")
    gate("wire", "wired")
    gate("ship", "shipped")
    for order in ("unanswered-AB7", "wired", "shipped"):
        decide(order, "approve")
    claim = claims.claim(asker, calls["shipped"]["id"])
    worker.work(tasks["shipped"])
    claims.outcome(claim)
    api("asker", f"/calls/{calls['shipped']['id']}/report", {"accepted": {"reference": "L1"}})
    worker.work(tasks["shipped"])
    start("talked-to")
    api("asker", f"/tasks/{tasks['talked-to']}/messages", {"content": "It is the blue one.", "if_busy": "queue"})
    worker.work(tasks["talked-to"])
    suites.add(reader, suites.create(reader, "refunds", "support").pk, [tasks["paid"], tasks["rejected"]])


def leave_open_work():
    for order in ("pending", "approved", "unanswered", "killed-before-paying", "killed-after-paying"):
        start(order)
        if order != "pending":
            decide(order, "approve", work=order == "unanswered")
    start("half-approved", "600")
    decide("half-approved", "approve")
    queue("queued")
    queue("killed-reading")
    os.environ["HANGING"] = "yes"
    for order in ("killed-reading", "killed-before-paying", "killed-after-paying"):
        threading.Thread(target=worker.work, args=[tasks[order]], daemon=True).start()
        while not Path(order).exists():
            time.sleep(0.02)


def take_notes(reader):
    paths = ["/tasks", "/operations"]
    paths += [f"/tasks/{pk}" for pk in Task.objects.values_list("pk", flat=True)]
    paths += [f"/operations/{pk}" for pk in Operation.objects.values_list("pk", flat=True)]
    paths += [f"/tasks/{tasks['paid']}?reveal=true"]
    documents = {path: api("reader", path) for path in paths}
    browser = Client(headers={"Host": "127.0.0.1"})
    browser.force_login(reader.account, "django.contrib.auth.backends.ModelBackend")
    for name in ("checkpoint.json", "bundle.jsonl", "public-key.pem"):
        Path(name).write_bytes(b"".join(browser.get(f"/audit/{name}").streaming_content))
    notes = {"tokens": tokens, "tasks": tasks, "calls": calls, "documents": documents}
    notes["session"] = browser.cookies["sessionid"].value
    Path("notes.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    assert Path(loops.__file__).is_relative_to(os.environ["PYTHONPATH"]), "this is not the release's code"
    call_command("migrate", verbosity=0, skip_checks=True)
    for name, roles in ROLES.items():
        account = accounts.create(
            SYSTEM, name, os.environ["PASSWORD"] if name == "reader" else None, roles, ["support"]
        )
        tokens[name] = accounts.issue_token(SYSTEM, account, may_decide=True)
    reader = Actor(accounts.find("reader"))
    leave_ended_work()
    administer(reader)
    if not IS_FIRST:
        leave_later_work(reader)
    leave_open_work()
    take_notes(reader)
    os.kill(os.getpid(), signal.SIGKILL)
