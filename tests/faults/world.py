"""What the product talks to: a bank that deduplicates nothing, and a provider that often fails."""

import json
import random
import threading
import time
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.faults.pace import WRITE_TIMEOUT
from tests.support.provider import call, http_error

PAID, UNPAID, CHECKING = "after the bank pays", "before the bank pays", "while it checks"
ALLOWANCE = 300  # For the credits of one customer. Ten tasks in a row share one.
BATCHES = ("refund", "refund", "voucher", "refund voucher", "credit", "credit", "credit", "wire", "wire voucher")


def payment_of(dice, tool, number, orders, ref):
    order = f"customer {number // 10}" if tool == "credit" else f"A{dice.randrange(orders)}"
    return {"order": order, "amount": dice.randrange(1, 300), "ref": f"{ref} {tool}"}


class Hold:
    """One payment that the bank keeps waiting at a `moment`, until it is released."""

    def __init__(self, moment, workers):
        self.moment, self.workers = moment, workers
        self.reached, self.released = threading.Event(), threading.Event()
        self.payment = self.pid = None
        self.deadline = 0  # Set it to have the bank pay after the payment's own deadline.


class Bank(ThreadingHTTPServer):
    """Like a real one, it refuses a payment whose deadline has passed. `on_visit` hears where each worker is."""

    request_queue_size = 512

    def __init__(self, seed):
        super().__init__(("127.0.0.1", 0), _Teller)
        self.url, self.random = f"http://127.0.0.1:{self.server_port}", random.Random(seed)
        self.ledger, self.troubled, self.on_visit = [], True, lambda moment, pid: None
        self.wires = {}  # When each arrives or comes back. Only those that will arrive are in the ledger.
        self.faults, self._hold = Counter(), None
        self._books = threading.Lock()  # Whoever looks after a deadline sees every payment that was made by it.
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Its clients are killed on purpose."""

    def has_paid(self, operation):
        with self._books:
            return any(payment["operation"] == operation for payment in self.ledger)

    @contextmanager
    def holding(self, moment, workers=None):
        """Hold the next payment that one of these workers makes, or else anyone, for the length of this block."""
        self._hold = hold = Hold(moment, workers)
        try:
            yield hold
        finally:
            self._hold = None
            hold.released.set()

    def is_holding(self, operation):
        hold = self._hold
        return bool(hold and hold.payment and hold.payment["operation"] == operation)

    def order(self, body, pid):
        self.on_visit(CHECKING, pid)
        return 200, {"paid": sum(payment["amount"] for payment in self.ledger if payment["order"] == body["order"])}

    def find(self, body, pid):
        under_way = time.time() < self.wires.get(body["operation"], 0)
        return 200, {"found": self.has_paid(body["operation"]), "under_way": under_way}

    def wire(self, body, pid):
        self.wires[body["operation"]] = time.time() + self.random.uniform(0, 4 if self.troubled else 0.5)
        return (200, {}) if body["amount"] % 3 == 0 else self.pay(body, pid)

    def pay(self, body, pid):
        luck = self.random.random() if self.troubled else 1
        deadline = max(body["deadline"], self._visit(UNPAID, body, pid))
        with self._books:
            if luck < 0.05 or time.time() > deadline:
                return 402, {}
            if luck < 0.09:
                return 500, {}
            self.ledger.append(body)
        self._visit(PAID, body, pid)
        if luck < 0.15:
            return 500, {}
        if luck < 0.19:
            self.faults["bank answered after the tool's timeout"] += 1
            time.sleep(WRITE_TIMEOUT * self.random.uniform(1, 4))
        return 200, {"paid": body["amount"]}

    def _visit(self, moment, payment, pid):
        """Let a fault strike, or keep the payment waiting. Return the later deadline that it was given, if any."""
        self.on_visit(moment, pid)
        with self._books:
            hold = self._hold
            is_held = hold and hold.moment == moment and not hold.payment and (not hold.workers or pid in hold.workers)
            if is_held := is_held and payment["operation"] not in self.wires:
                hold.payment, hold.pid = payment, pid
        if not is_held:
            time.sleep(self.random.uniform(0, 0.2))
            return 0
        hold.reached.set()
        hold.released.wait()
        return hold.deadline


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
        self.faults, self.troubled = Counter(), False
        self.writes = {}  # For a scene's prompt: the one write that it proposes, as a tool and its arguments.
        self.heard = Counter()  # How often each message stood in one request, at the most.

    def __call__(self, request):
        number, *said = (message["content"] for message in request["messages"] if message["role"] == "user")
        for text in said:
            self.heard[text] = max(self.heard[text], said.count(text))
        rounds = sum(message["role"] == "assistant" for message in request["messages"])
        plan = self._plan(number)
        events = _stream(plan[rounds] if rounds < len(plan) else [])
        fault = self.troubled and self.random.choice(["429", "500", "cut stream", *[None] * 27])
        if not fault:
            return iter(events)
        self.faults[f"provider {fault}"] += 1
        if fault == "cut stream":
            return iter([events[0], events[1][:30]])
        return http_error(429, **{"Retry-After": 1}) if fault == "429" else http_error(500)

    def _plan(self, number):
        if number in self.writes:
            return [[call(*self.writes[number])]]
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
