"""An outside agent, played one request at a time."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from django.db import connection
from django.test import Client

from loops import ExternalAgent, write_tool
from loops.actions import accounts, claims, decisions
from loops.models import SYSTEM, Operation, Task
from loops.runner import agent_registry
from tests.support.bank import Bank
from tests.support.office import approve, decide
from tests.support.product import eventually


class Shop(Bank):
    """The bank, with an email that policy approves and a shipment that the caller sends."""

    def __init__(self, **options):
        super().__init__(**options)
        self.emails, self.on_ship_preview, self.on_ship_reconcile = [], lambda: None, lambda: None
        self.email_approvals = 0

        @write_tool(repeatable=True)
        def email(ctx, text: str) -> dict:
            """Email the customer."""
            self.emails.append(text)
            return {"for": ctx.on_behalf_of}

        @write_tool(by_caller=True, subject="order_id", timeout=20)
        def ship(order_id: str, boxes: int) -> dict:
            """Ship an order."""
            raise AssertionError("This body is never entered.")

        email.approvals(lambda text: self.email_approvals)
        ship.approvals(lambda order_id, boxes: self.on_ship_preview() or 1)
        ship.reconcile(lambda order_id, boxes: self.on_ship_reconcile())
        self.tools = *self.tools, email, ship

    def serve(self, name="desk", **options):
        agent_registry.agents()[name] = ExternalAgent(name, tools=self.tools, **options)
        return self


class Desk:
    def __init__(self, engine, agent="desk", url=None, account="service", teams=()):
        self.engine, self.agent, self.url, self._has_worker = engine, agent, url, False
        self.actor = engine.actor(account, "operator", teams=teams)
        self.token = accounts.issue_token(SYSTEM, self.actor.account, may_decide=False, agent=agent)
        self.http = Client(headers={"Authorization": f"Bearer {self.token}"})

    def post(self, path, body=None):
        return self.http.post(f"/api/v1/{path}", body or {}, "application/json")

    def send(self, call_id, tool, arguments, **fields):
        text = arguments if isinstance(arguments, str) else json.dumps(arguments)
        body = {"session": "ticket-7", "call_id": call_id, "tool": tool, "arguments": text, **fields}
        return self.post(f"agents/{self.agent}/calls", body)

    def ask(self, call_id, tool, arguments, **fields):
        """Make a call and let the engine work. Returns the call's id, and does not fetch its result."""
        response = self.send(call_id, tool, arguments, **fields)
        assert response.status_code == 200, response.text
        self.work()
        return response.json()["id"]

    def refund(self, call_id, order_id="A1", amount=10, **fields):
        return self.ask(call_id, "refund", {"order_id": order_id, "amount": amount}, **fields)

    def approved_shipment(self, call_id="s", order_id="A1"):
        self.approve(call := self.ask(call_id, "ship", {"order_id": order_id, "boxes": 2}))
        return call

    def get(self, call):
        return self.http.get(f"/api/v1/calls/{call}").json()

    def operation(self, call):
        found = Operation.objects.filter(proposal__gate=call).select_related("task")
        return eventually(found.first) if self._has_worker else found.get()

    def session(self, call):
        return Task.objects.get(proposals__gate=call)

    def approve(self, call, by="approver", work=True):
        approve(self.engine.actor(by, "approver"), self.operation(call))
        if work:
            self.work()

    def reject(self, call):
        decide(decisions.reject, self.engine.actor("rejecter", "approver"), self.operation(call), "No.")
        self.work()

    def claim(self, call):
        """What the route does, with the worker's turn in place of its wait."""
        claim = claims.claim(self.actor, call)
        self.work()
        return claims.outcome(claim)

    def report(self, call, **body):
        return self.post(f"calls/{call}/report", body)

    def work(self):
        if not self._has_worker:
            self.engine.work()

    @contextmanager
    def with_worker(self):
        over, self._has_worker = threading.Event(), True

        def work():
            while not over.wait(0.01):
                self.engine.work()
            connection.close()

        with ThreadPoolExecutor(1) as thread:
            working = thread.submit(work)
            try:
                yield self
            finally:
                over.set()
                working.result()
                self._has_worker = False

    def with_mcp(self, use, *, wait=0, mode="auto", **headers):
        """`use` is given the official client, on a new connection."""
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        async def connect():
            sent = {f"Countersign-{name.replace('_', '-')}": value for name, value in headers.items()}
            sent["Authorization"] = f"Bearer {self.token}"
            async with httpx2.AsyncClient(headers=sent, timeout=120, trust_env=False) as http:
                transport = streamable_http_client(f"{self.url}/agents/{self.agent}/mcp?wait={wait}", http_client=http)
                async with mcp.Client(transport, mode=mode) as client:
                    return await use(client)

        with ThreadPoolExecutor(1) as thread:  # Playwright leaves an event loop running on this one.
            return thread.submit(asyncio.run, connect()).result()

    def over_mcp(self, tool, arguments, **options):
        """What the model reads, with `isError` added if it is set."""
        result = self.with_mcp(lambda client: client.call_tool(tool, arguments), **options)
        return json.loads(result.content[0].text) | ({"isError": True} if result.is_error else {})
