"""The payments example, run by the engine against a service on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.docs.pages import run_page
from tests.support.provider import call, propose


class Payments(BaseHTTPRequestHandler):
    def do_GET(self):
        found = [r for r in self.server.refunds if self.path.endswith(r["metadata"]["operation_id"])]
        self.answer(200, {"paid": "49.00"} if self.path.startswith("/balance") else found)

    def do_POST(self):
        refund = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.pays:
            self.server.refunds.append(refund | {"id": "re_1", "key": self.headers["Idempotency-Key"]})
        self.answer(self.server.status, {"id": "re_1"})

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(
    ("status", "pays", "state"),
    [(200, True, "succeeded"), (402, False, "failed"), (500, True, "succeeded"), (500, False, "unknown")],
)
def test_the_example_tells_the_truth(engine, monkeypatch, status, pays, state):
    with HTTPServer(("127.0.0.1", 0), Payments) as service:
        service.refunds, service.status, service.pays = [], status, pays
        threading.Thread(target=service.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("PAYMENTS_URL", f"http://127.0.0.1:{service.server_port}")
        engine.serve(run_page("docs/writes.md")["refund_order"])
        proposal = propose(call("refund_order", {"order_id": "A-1", "amount": 9}))
        operation = engine.approve(engine.run(proposal, context={"customer_id": "c-1"}).operations.get())
        service.shutdown()
    assert (operation.state, [refund["key"] for refund in service.refunds]) == (state, [operation.pk] * pays)
