"""People who work through the API at the same time, and keep their own notes of what they said."""

import json
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import httpx

from tests.support.product import eventually


@dataclass
class Notes:
    # (operation, arguments) -> who approved just those. A request that got no answer may have counted, so it is here.
    approvals: dict = field(default_factory=lambda: defaultdict(set))
    rejected: set = field(default_factory=set)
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
        return eventually(lambda: self.ask(path, body, **headers), 120).raise_for_status().json()

    def everything(self, path):
        items, page = [], {"next": ""}
        while page["next"] is not None:
            page = self.insist(f"{path}&cursor={page['next']}" if page["next"] else path)
            items += page["items"]
        return items

    def start(self, number):
        return self.insist("/tasks", {"agent": "shop", "prompt": str(number)}, **{"Idempotency-Key": str(number)})


class Approver(Person):
    def work(self, bank, patience, over):
        """`patience` is how long after a write was seen unknown the bank can still pay it."""
        first_seen = {}
        while not over.wait(0.3):
            pending = self._list("pending")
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
        if luck < 0.04:
            if (reply := self.ask(f"{path}/reject", {**shown, "reason": "No."})) and reply.is_success:
                self.notes.rejected.add(operation["id"])
        elif luck < 0.14:
            edited = json.dumps({**arguments, "amount": self.random.randrange(100, 300)})
            self.ask(f"{path}/edit", {**shown, "arguments": edited})
        elif luck < 0.16:
            self.ask(f"/tasks/{operation['task']}/cancel", {})
        elif not (reply := self.ask(f"{path}/approve", shown)) or reply.is_success:
            self.notes.approvals[operation["id"], terms(arguments)].add(self.name)


def terms(payment):
    return payment["order"], payment["amount"], payment["ref"]
