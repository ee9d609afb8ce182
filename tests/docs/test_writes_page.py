"""The payments examples, run by the engine against a service on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from loops.runner.writes import reconcile
from tests.docs.pages import run_page
from tests.support.provider import call, propose


class Payments(BaseHTTPRequestHandler):
    def do_GET(self):
        found = [r for r in self.server.refunds if self.path.endswith(r.get("metadata", {}).get("operation_id", "?"))]
        if self.path == "/transfers/re_1":
            found = {"status": self.server.transfer}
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


@pytest.fixture
def service(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Payments) as service:
        service.refunds, service.status, service.pays, service.transfer = [], 200, True, "sent"
        threading.Thread(target=service.serve_forever, args=[0.02], daemon=True).start()
        monkeypatch.setenv("PAYMENTS_URL", f"http://127.0.0.1:{service.server_port}")
        yield service
        service.shutdown()


def approved(engine, tool):
    engine.serve(run_page("docs/writes.md")[tool])
    proposal = propose(call(tool, {"order_id": "A-1", "amount": 9}))
    return engine.approve(engine.run(proposal, context={"customer_id": "c-1"}).operations.get())


@pytest.mark.parametrize(
    ("status", "pays", "state"),
    [(200, True, "succeeded"), (402, False, "failed"), (500, True, "succeeded"), (500, False, "unknown")],
)
def test_the_refund_tells_the_truth(engine, service, status, pays, state):
    service.status, service.pays = status, pays
    operation = approved(engine, "refund_order")
    assert (operation.state, [refund["key"] for refund in service.refunds]) == (state, [operation.pk] * pays)


@pytest.mark.parametrize(("transfer", "state"), [("sent", "accepted"), ("paid", "succeeded"), ("returned", "failed")])
def test_the_transfer_ends_as_the_bank_says(engine, service, transfer, state):
    operation = approved(engine, "transfer_back")
    assert (operation.state, operation.accepted_reference) == ("accepted", "re_1")
    service.transfer = transfer
    reconcile.check_accepted(operation)
    operation.refresh_from_db()
    assert operation.state == state
