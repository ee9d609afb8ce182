"""People who work through the API at the same time, and keep their own notes of what they said."""

import json
import math
import random
import secrets
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import httpx

from tests.faults.pace import STUCK_SECONDS, WRITE_TIMEOUT
from tests.support.product import eventually

REPEAT = "It is a repeat."


@dataclass
class Notes:
    # (operation, arguments) -> who approved just those, and by when. A request that got no answer may have counted at
    # any time, so it is here too.
    approvals: dict = field(default_factory=lambda: defaultdict(dict))
    rejected: set = field(default_factory=set)
    with_people: set = field(default_factory=set)  # Operations that policy may no longer approve.
    taken_back: dict = field(default_factory=dict)  # How an operation last lost approvals.
    messages: dict = field(default_factory=lambda: defaultdict(list))  # By task.
    withdrawals: int = 0
    lock: threading.Lock = field(default_factory=threading.Lock)
    answers: Counter = field(default_factory=Counter)


class Person:
    def __init__(self, name, api, notes, seed):
        self.name, self.api, self.notes, self.random = name, api, notes, random.Random(f"{seed} {name}")
        self.started = []

    def ask(self, path, body=None, **headers):
        """None if nobody can know what came of it."""
        try:
            reply = self.api.request("GET" if body is None else "POST", path, json=body, headers=headers)
        except httpx.TransportError:
            return None
        self.notes.answers[reply.status_code] += 1
        return None if reply.is_server_error else reply

    def insist(self, path, body=None, **headers):
        return eventually(lambda: self.ask(path, body, **headers), STUCK_SECONDS).raise_for_status().json()

    def everything(self, path):
        items, page = [], {"next": ""}
        while page["next"] is not None:
            page = self.insist(f"{path}&cursor={page['next']}" if page["next"] else path)
            items += page["items"]
        return items

    def start(self, prompt):
        task = self.insist("/tasks", {"agent": "shop", "prompt": prompt}, **{"Idempotency-Key": prompt})
        self.started.append(prompt)
        return task["id"]

    def write_to(self, task, if_busy=None):
        """Whatever is unsent after the message has lost the approvals that it had before."""
        text, began = f"I found the parcel. {secrets.token_hex(4)}", time.monotonic()
        body = {"content": text, "if_busy": if_busy or self.random.choice(["queue"] * 5 + ["interrupt"])}
        before = {operation["id"] for operation in self.everything(f"/operations?task={task}")}
        key = {"Idempotency-Key": text}
        reply = eventually(lambda: self.ask(f"/tasks/{task}/messages", body, **key), STUCK_SECONDS)
        if reply.status_code == 409:  # The task is being cancelled.
            return
        self.notes.messages[reply.raise_for_status().json()["id"]].append(text)
        for operation in self.everything(f"/operations?task={task}"):
            if operation["id"] in before and operation["state"] in ("pending", "approved"):
                self.notes.with_people.add(operation["id"])
                self.notes.taken_back[operation["id"]] = "on an approval from before a message"
                approvers = self.notes.approvals[operation["id"], terms(json.loads(operation["arguments"]))]
                with self.notes.lock:
                    for name in [name for name, by_when in approvers.items() if by_when < began]:
                        del approvers[name]


class Approver(Person):
    def __init__(self, *details):
        super().__init__(*details)
        self._first_seen = {}  # When each write was first seen to be unknown.

    def work(self, bank, over):
        while not over.wait(1):
            self.go_through_inbox(bank)

    def go_through_inbox(self, bank, *, is_careful=False):
        """A careful approver only approves. The others also reject, edit, cancel, withdraw and write, at random."""
        pending = self._list("pending")
        self.notes.with_people.update(operation["id"] for operation in pending)
        self.random.shuffle(pending)
        for operation in pending:
            if self.name not in operation["approved_by"]:
                self._decide(operation, 0.5 if is_careful else self.random.random())
        for operation in (each["id"] for each in self._list("unknown")):
            # The bank can pay a write for as long as its timeout, so an earlier look proves only that it has.
            waited = time.monotonic() - self._first_seen.setdefault(operation, time.monotonic())
            can_tell = waited > WRITE_TIMEOUT or (is_careful and bank.has_paid(operation))
            if can_tell and not bank.is_holding(operation):
                self._settle(operation, bank.has_paid(operation))

    def approve(self, operation):
        """Return whether the approval may have counted."""
        reply = self._say("approve", operation, seen=operation["seen"])
        if reply and not reply.is_success:
            return False
        approvers = self.notes.approvals[operation["id"], terms(json.loads(operation["arguments"]))]
        with self.notes.lock:
            approvers[self.name] = time.monotonic() if reply else math.inf
        return True

    def withdraw(self, operation):
        if (reply := self._say("withdraw", operation)) and reply.is_success:
            with self.notes.lock:
                self.notes.approvals[operation["id"], terms(json.loads(operation["arguments"]))].pop(self.name, None)
            self.notes.taken_back[operation["id"]] = "after a withdrawal"
            self.notes.withdrawals += 1

    def edit(self, operation, amount):
        self._say("edit", operation, arguments=json.dumps({**json.loads(operation["arguments"]), "amount": amount}))

    def say_it_did_not_happen(self, operation):
        """The ledger does not show it yet. The tool's reconcile hook is asked too, and finds the same."""
        self.ask(f"/operations/{operation}/check", {})
        time.sleep(0.5)
        self._settle(operation, happened=False)

    def _settle(self, operation, happened):
        self.ask(f"/operations/{operation}/settle", {"happened": happened, "evidence": "I looked in the ledger."})

    def _say(self, verdict, operation, **more):
        return self.ask(f"/operations/{operation['id']}/{verdict}", {"digest": operation["digest"], **more})

    def _list(self, state):
        reply = self.ask(f"/operations?state={state}")
        return reply.raise_for_status().json()["items"] if reply else []

    def _decide(self, operation, luck):
        ref = json.loads(operation["arguments"])["ref"]
        # An MCP client that lost its answer asks again, and only the warning keeps that from being paid.
        is_retry = ref.startswith("mcp") and any(other < operation["id"] for other in operation["repeats"])
        if luck < 0.04 or is_retry:
            if (reply := self._say("reject", operation, reason=REPEAT if is_retry else "No.")) and reply.is_success:
                self.notes.rejected.add(operation["id"])
        elif luck < 0.14:
            self.edit(operation, self.random.randrange(100, 300))
        elif luck < 0.16:
            self.ask(f"/tasks/{operation['task']}/cancel", {})
        elif self.approve(operation):
            if luck > 0.8:
                self.withdraw(operation)
            elif luck > 0.6 and ref[0].isdigit():
                self.write_to(operation["task"])


def terms(payment):
    return payment["order"], payment["amount"], payment["ref"]
