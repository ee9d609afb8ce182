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

    def ask(self, path, body=None, **headers):
        """None if nobody can know what came of it."""
        try:
            reply = self.api.request("GET" if body is None else "POST", path, json=body, headers=headers)
        except httpx.TransportError:
            return None
        self.notes.answers[reply.status_code] += 1
        return None if reply.is_server_error else reply

    def insist(self, path, body=None, **headers):
        return eventually(lambda: self.ask(path, body, **headers), 300).raise_for_status().json()

    def everything(self, path):
        items, page = [], {"next": ""}
        while page["next"] is not None:
            page = self.insist(f"{path}&cursor={page['next']}" if page["next"] else path)
            items += page["items"]
        return items

    def start(self, number):
        task = self.insist("/tasks", {"agent": "shop", "prompt": str(number)}, **{"Idempotency-Key": str(number)})
        if number % 10 == 0:
            self.write_to(task["id"])

    def write_to(self, task):
        """Whatever is unsent after the message has lost the approvals that it had before."""
        text, began = f"I found the parcel. {secrets.token_hex(4)}", time.monotonic()
        body = {"content": text, "if_busy": self.random.choice(["queue"] * 5 + ["interrupt"])}
        before = {operation["id"] for operation in self.everything(f"/operations?task={task}")}
        reply = eventually(lambda: self.ask(f"/tasks/{task}/messages", body, **{"Idempotency-Key": text}), 300)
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
    def work(self, bank, patience, over):
        """`patience` is how long after a write was seen unknown the bank can still pay it."""
        first_seen = {}
        while not over.wait(1):
            pending = self._list("pending")
            self.notes.with_people.update(operation["id"] for operation in pending)
            self.random.shuffle(pending)
            for operation in pending:
                if self.name not in operation["approved_by"] and not over.is_set():
                    self._decide(operation)
            for operation in self._list("unknown"):
                waited = time.monotonic() - first_seen.setdefault(operation["id"], time.monotonic())
                if waited > patience:
                    body = {"happened": bank.has_paid(operation["id"]), "evidence": "I looked in the ledger."}
                    self.ask(f"/operations/{operation['id']}/settle", body)

    def _list(self, state):
        reply = self.ask(f"/operations?state={state}")
        return reply.raise_for_status().json()["items"] if reply else []

    def _decide(self, operation):
        path, shown, luck = f"/operations/{operation['id']}", {"digest": operation["digest"]}, self.random.random()
        arguments = json.loads(operation["arguments"])
        # An MCP client that lost its answer asks again, and only the warning keeps that from being paid.
        is_retry = arguments["ref"].startswith("mcp") and any(other < operation["id"] for other in operation["repeats"])
        if luck < 0.04 or is_retry:
            reason = REPEAT if is_retry else "No."
            if (reply := self.ask(f"{path}/reject", {**shown, "reason": reason})) and reply.is_success:
                self.notes.rejected.add(operation["id"])
        elif luck < 0.14:
            edited = json.dumps({**arguments, "amount": self.random.randrange(100, 300)})
            self.ask(f"{path}/edit", {**shown, "arguments": edited})
        elif luck < 0.16:
            self.ask(f"/tasks/{operation['task']}/cancel", {})
        elif not (reply := self.ask(f"{path}/approve", {**shown, "seen": operation["seen"]})) or reply.is_success:
            approvers = self.notes.approvals[operation["id"], terms(arguments)]
            with self.notes.lock:
                approvers[self.name] = time.monotonic() if reply else math.inf
            if luck > 0.8 and (reply := self.ask(f"{path}/withdraw", shown)) and reply.is_success:
                with self.notes.lock:
                    approvers.pop(self.name, None)
                self.notes.taken_back[operation["id"]] = "after a withdrawal"
                self.notes.withdrawals += 1
            elif 0.6 < luck < 0.8 and arguments["ref"][0].isdigit():
                self.write_to(operation["task"])


def terms(payment):
    return payment["order"], payment["amount"], payment["ref"]
