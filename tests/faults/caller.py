"""Outside agents of all three forms, in one process that forgets whatever it had not finished.

`caller.py FOLDER SEED SESSIONS`. Until FOLDER/calm exists it sends every request twice, loses answers, and kills itself
around its claims. It notes each fault, and what its model was told, in FOLDER/callers.
"""

import json
import os
import random
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx

from loops import ToolError
from loops.client import Client
from tests.faults.people import REPEAT
from tests.faults.world import payment_of

WRITES = ("api refund", "api credit", "api wire", *["api transfer"] * 3, "mcp voucher", "mcp credit")
folder, seed, sessions = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
past = (folder / "callers").read_text()
luck = random.Random(f"{seed} {past}")
bank = httpx.Client(base_url=os.environ["BANK_URL"], trust_env=False, timeout=60, params={"pid": os.getpid()})


def note(**fact):
    with (folder / "callers").open("a") as file:
        file.write(json.dumps(fact) + "\n")


def strikes(chance, fault):
    if struck := luck.random() < chance and not (folder / "calm").exists():
        note(fault=f"caller {fault}")
    return struck


def may_die(moment):
    if strikes(0.12, f"killed {moment}"):
        os.kill(os.getpid(), signal.SIGKILL)


class BadLine(httpx.HTTPTransport):
    def handle_request(self, request):
        is_claim = request.url.path.endswith("/claim")
        if is_claim:
            may_die("before a claim")
        answers = [self._send(request) for _ in range(1 + (request.method == "POST" and strikes(1, "request doubled")))]
        if strikes(0.1, "answer lost"):
            raise httpx.ReadError("The answer was lost.")
        granted = [answer for answer in answers if answer.is_success]
        if is_claim and len(granted) > 1:
            note(violation=f"claimed twice: {request.url.path}")
        return (granted or answers)[-1]

    def _send(self, request):
        response = super().handle_request(request)
        response.read()
        if response.status_code == 500:
            note(violation=f"the API answered 500 to {request.url.path}")
        if response.is_success and request.url.path.endswith("/report") and b"unknown" not in request.content:
            note(reported=response.json()["operation"])
        return response


def transfer(ctx, **payment):
    may_die("after a claim")
    reply = bank.post("/pay", json={**payment, "operation": ctx.operation_id, "deadline": ctx.deadline.timestamp()})
    may_die("after paying")
    if reply.status_code == 402:
        raise ToolError("DECLINED", "The bank declined.")
    return reply.raise_for_status().json()


def over_mcp(tool, arguments, session):
    """As hosts do: ask again after any error, and follow a pending answer."""
    asked = {"name": tool, "arguments": arguments}
    while True:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": asked}
        with suppress(httpx.TransportError):
            reply = mcp.post("/agents/desk/mcp?wait=2", json=body, headers={"Countersign-Session": session})
            last = reply.text.rpartition("data: ")[2]
            result = json.loads(last).get("result") if reply.is_success and last.startswith("{") else None
            told = json.loads(result["content"][0]["text"]) if result else {}
            if "ok" in told and told.get("error", {}).get("code") != "CONFLICT":
                return told
            if "request_id" in told and not strikes(0.3, "write repeated over MCP"):
                asked = {"name": "check_request", "arguments": {"request_id": told["request_id"]}}
        time.sleep(1)


def converse(number):
    dice = random.Random(f"{seed} outside {number}")
    form, tool = dice.choice(WRITES).split()
    session = f"{form} {number}"
    payment = payment_of(dice, tool, 2 * number, 4 * sessions, session)
    if json.dumps(payment["ref"]) in past and (form == "mcp" or not strikes(2 / sessions, "finished call replayed")):
        return
    while not (folder / f"go {number}").exists():
        if (folder / "calm").exists() and not (folder / f"go {number}").exists():
            return
        time.sleep(0.5)
    if form == "mcp":
        told = over_mcp(tool, payment, session)
    else:
        gate.call("get_order", {"order": payment["order"]}, session=session, call_id="1")
        told = gate.call(tool, payment, session=session, call_id="2", run=transfer)
    says_nothing = told.get("pending") or REPEAT in json.dumps(told)  # Of whether the money has moved.
    note(ref=payment["ref"], told=None if says_nothing else told["ok"], error=told.get("error"))


url, token = os.environ["COUNTERSIGN_URL"], os.environ["COUNTERSIGN_TOKEN"]
gate = Client(url, token, "desk")
gate._http._transport = BadLine()
headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
mcp = httpx.Client(base_url=url, headers=headers, transport=BadLine(), timeout=90)
with ThreadPoolExecutor(12) as threads:
    list(threads.map(converse, range(sessions)))
