"""The installed program with the manual's agent, a bank that deduplicates nothing, a model and a careless approver."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import httpx

from tests.docs.pages import ROOT, python_under
from tests.faults.world import Bank
from tests.support.product import Product
from tests.support.provider import Provider, answer, call, propose

FRAMEWORKS = ROOT / ".venv/frameworks"
PYTHON = FRAMEWORKS / "bin/python"
NO_TRACING = {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "OTEL_SDK_DISABLED": "true"}
PAYMENTS = """
import os, sys, httpx

def order(order_id):
    return {"order_id": order_id, "paid": 49}

def refund(order_id, amount, idempotency_key):
    payment = {"order": order_id, "amount": str(amount), "deadline": sys.float_info.max}
    return httpx.post(f"{os.environ['BANK_URL']}/pay?pid={os.getpid()}", json=payment).json()
"""
# One agent with both kinds of write, and a short wait for a report.
JOINED = """
import os
ship.timeout = 5
desk = ExternalAgent("desk", tools=[get_order, refund, ship], upstream=os.environ["PROVIDER_URL"])
"""


class Stage(ExitStack):
    def __init__(self, folder, *, approves_everything=True):
        super().__init__()
        self._approves_everything = approves_everything
        self.folder, self._over = folder, threading.Event()

    def __enter__(self):
        self.provider, self.bank = self.enter_context(Provider()), self.enter_context(Bank(0))
        self.product = product = self.enter_context(Product(self.folder))
        self.bank.troubled = False
        (self.folder / "payments.py").write_text(PAYMENTS)
        headings = "Declare the agent", "Keep a tool in the agent's process"
        product.write_agents("".join(python_under("docs/gate.md", heading) for heading in headings) + JOINED)
        product.env.update(BANK_URL=self.bank.url, PROVIDER_URL=self.provider.url, COUNTERSIGN_LEASE_SECONDS="5")
        product.add_user("service", "operator")
        product.add_user("sam", "approver")
        self.token = product.command("token", "service", "--agent", "desk").stdout.strip()
        self.api = self.enter_context(product.api("sam"))
        product.serve()
        if self._approves_everything:
            approving = self.enter_context(ThreadPoolExecutor(1)).submit(self._approve_everything)
            self.callback(approving.result)
            self.callback(self._over.set)
        return self

    def plan(self, tool, arguments):
        """After each message the model makes this call, always under one id, and then says the result."""

        def reply(request):
            last = request["messages"][-1]
            made = (
                answer(last["content"]) if last["role"] == "tool" else propose(call(tool, arguments, call_id="call_0"))
            )
            return {"id": "reply", "object": "chat.completion", "created": 1, "model": "some-model", **made}

        self.provider.fallback = reply

    def paid(self, order):
        return sum(payment["order"] == order for payment in self.bank.ledger)

    @property
    def agents_env(self):
        return self.product.env | NO_TRACING | {"COUNTERSIGN_TOKEN": self.token, "PYTHONPATH": str(ROOT)}

    @contextmanager
    def caller(self, framework):
        command = [PYTHON, "-m", "tests.frameworks.caller", framework]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": sys.__stderr__, "text": True}
        (own := self.folder / "caller").mkdir(exist_ok=True)  # Our agents.py would hide the Agents SDK.
        with subprocess.Popen(command, cwd=own, env=self.agents_env, start_new_session=True, **pipes) as process:
            try:
                yield Caller(process)
            finally:
                os.killpg(process.pid, signal.SIGKILL)

    def _approve_everything(self):
        """Repeats too, so that only the gate stands between a replay and a second payment."""
        while not self._over.wait(0.2):
            with suppress(httpx.TransportError):
                for operation in self.api.get("/operations?state=pending").json()["items"]:
                    self.api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
                for operation in self.api.get("/operations?state=unknown").json()["items"]:
                    if self.paid(json.loads(operation["arguments"])["order_id"]):
                        found = {"happened": True, "evidence": "It is in the ledger."}
                        self.api.post(f"/operations/{operation['id']}/settle", json=found)


class Caller:
    def __init__(self, process):
        self._process = process

    def start(self, session, *, turns=1, gated=True):
        print(json.dumps({"session": session, "turns": turns, "gated": gated}), file=self._process.stdin, flush=True)
        self.pid = self._read()

    def finish(self):
        """The model's last words, or else the exit code."""
        if isinstance(said := self._read(), str):
            self._read()
        return said

    def _read(self):
        return json.loads(self._process.stdout.readline())
