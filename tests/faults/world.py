"""What the product talks to: a bank that deduplicates nothing, and a provider that often fails."""

import json
import random
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.provider import call, http_error

ALLOWANCE = 300  # For the credits of one customer. Ten tasks in a row share one.
BATCHES = ("refund", "refund", "voucher", "refund voucher", "credit", "credit", "credit", "wire", "wire voucher")


def payment_of(dice, tool, number, orders, ref):
    order = f"customer {number // 10}" if tool == "credit" else f"A{dice.randrange(orders)}"
    return {"order": order, "amount": dice.randrange(1, 300), "ref": f"{ref} {tool}"}


class Bank(ThreadingHTTPServer):
    """Like a real one, it refuses a payment whose deadline has passed. `on_visit` hears where each worker is."""

    request_queue_size = 512

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.url, self.random = f"http://127.0.0.1:{self.server_port}", random.Random(seed)
        self.ledger, self.troubled, self.on_visit = [], True, lambda moment, pid: None
        self.wires = {}  # When each arrives or comes back. Only those that will arrive are in the ledger.
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Its clients are killed on purpose."""

    def has_paid(self, operation):
        return any(payment["operation"] == operation for payment in self.ledger)

    def order(self, body, pid):
        self.on_visit("while it checks", pid)
        return 200, {"paid": sum(payment["amount"] for payment in self.ledger if payment["order"] == body["order"])}

    def find(self, body, pid):
        under_way = time.time() < self.wires.get(body["operation"], 0)
        return 200, {"found": self.has_paid(body["operation"]), "under_way": under_way}

    def wire(self, body, pid):
        self.wires[body["operation"]] = time.time() + self.random.uniform(0, 4)
        return (200, {}) if body["amount"] % 3 == 0 else self.pay(body, pid)

    def pay(self, body, pid):
        luck = self.random.random() if self.troubled else 1
        self.on_visit("before the bank pays", pid)
        time.sleep(self.random.uniform(0, 0.2))
        if luck < 0.05 or time.time() > body["deadline"]:
            return 402, {}
        if luck < 0.09:
            return 500, {}
        self.ledger.append(body)
        self.on_visit("after the bank pays", pid)
        time.sleep(self.random.uniform(0, 0.2))
        return (500, {}) if luck < 0.15 else (200, {"paid": body["amount"]})


class _Teller(BaseHTTPRequestHandler):
    def do_POST(self):
        route, _, pid = self.path.lstrip("/").partition("?pid=")
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = getattr(self.server, route)(body, int(pid))
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *_):
        pass


class Script:
    """Task N reads an order, proposes one or two writes, and answers. Each write has a `ref` of its own."""

    def __init__(self, seed, orders):
        self.seed, self.orders, self.random = seed, orders, random.Random(seed)
        self.faults, self.troubled = Counter(), True
        self.heard = Counter()  # How often each message stood in one request, at the most.

    def __call__(self, request):
        number, *said = (message["content"] for message in request["messages"] if message["role"] == "user")
        for text in said:
            self.heard[text] = max(self.heard[text], said.count(text))
        rounds = sum(message["role"] == "assistant" for message in request["messages"])
        events = _stream([*self._plan(number), []][min(rounds, 2)])
        fault = self.random.choice(["429", "500", "cut stream"])
        if not self.troubled or self.random.random() > 0.1:
            return iter(events)
        self.faults[f"provider {fault}"] += 1
        if fault == "cut stream":
            return iter([events[0], events[1][:30]])
        return http_error(429, **{"Retry-After": 1}) if fault == "429" else http_error(500)

    def _plan(self, number):
        dice = random.Random(f"{self.seed} {number}")
        tools = dice.choice(BATCHES).split()
        writes = [call(tool, payment_of(dice, tool, int(number), self.orders, number)) for tool in tools]
        return [call("get_order", {"order": "A0"})], writes


def _stream(calls):
    delta = {"tool_calls": [{"index": i, **each} for i, each in enumerate(calls)]} if calls else {"content": "Done."}
    choices = [
        {"delta": {"role": "assistant", **delta}},
        {"delta": {}, "finish_reason": "tool_calls" if calls else "stop"},
    ]
    events = [json.dumps({"choices": [{"index": 0, **choice}]}) for choice in choices]
    return [f"data: {event}\n\n".encode() for event in [*events, "[DONE]"]]
