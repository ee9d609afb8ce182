"""Run by the first release's code, in a scratch folder: leave data in every state, note how it reads, and be killed.

The names imported here are that release's. A task's reference is the name of its order.
"""

import json
import os
import signal
import threading
import time
from pathlib import Path

import django

django.setup()

from django.core.management import call_command  # noqa: E402
from django.test import Client  # noqa: E402

import loops  # noqa: E402
from loops.actions import accounts, forks, privacy, switch  # noqa: E402
from loops.insight import upkeep  # noqa: E402
from loops.models import Actor, Operation, Task  # noqa: E402
from loops.runner import loop, sweeper  # noqa: E402

ROLES = {
    "asker": ["operator"],
    "first": ["approver"],
    "second": ["approver"],
    "reader": ["developer", "auditor", "admin"],
    "leaver": ["approver"],
}
tokens, tasks = {}, {}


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
    loop.work(tasks[order])


def decide(order, verdict, by="first", work=True, **body):
    operation = Operation.objects.get(task=tasks[order])
    digest = {} if verdict == "settle" else {"digest": operation.digest}
    api(by, f"/operations/{operation.pk}/{verdict}", body | digest)
    if work:
        loop.work(tasks[order])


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
        loop.work(tasks[order])


def administer(reader):
    tasks["fork"] = forks.fork(reader, tasks["paid"], 2, "shop", forks.Changes()).pk
    loop.work(tasks["fork"])
    tasks["import"] = api("reader", "/imports?team=support", Path("transcript.json").read_text())["items"][0]["task"]
    while upkeep.take_batch():
        pass
    privacy.erase(reader, [tasks["erased"]])
    accounts.set_active(reader, accounts.find("leaver"), False)
    switch.set_paused(reader, True)
    switch.set_paused(reader, False)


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
        threading.Thread(target=loop.work, args=[tasks[order]], daemon=True).start()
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
    notes = {"tokens": tokens, "tasks": tasks, "documents": documents, "session": browser.cookies["sessionid"].value}
    Path("notes.json").write_text(json.dumps(notes))


if __name__ == "__main__":
    assert Path(loops.__file__).is_relative_to(os.environ["PYTHONPATH"]), "this is not the release's code"
    call_command("migrate", verbosity=0, skip_checks=True)
    for name, roles in ROLES.items():
        account = accounts.create(None, name, os.environ["PASSWORD"] if name == "reader" else None, roles, ["support"])
        tokens[name] = accounts.issue_token(None, account, may_decide=True)
    reader = Actor(accounts.find("reader"))
    leave_ended_work()
    administer(reader)
    leave_open_work()
    take_notes(reader)
    os.kill(os.getpid(), signal.SIGKILL)
