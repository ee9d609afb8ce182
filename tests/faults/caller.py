"""Outside agents of all three forms, in one process that forgets whatever it had not finished.

`caller.py SEED SESSIONS` takes its cues from files in the folder where it runs. Session N begins once `go N` exists,
and ends by making `done N`. Every request is sent twice. From `storm` until `calm`, it also loses answers, kills itself
around its claims, and leaves calls to come back later. It notes each fault, and what its model was told, in `callers`.
"""

import json
import math
import os
import random
import signal
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path

import httpx

from loops import ToolError
from loops.client import Client, Pending
from tests.faults.people import REPEAT
from tests.faults.world import payment_of

WRITES = ("api refund", "api credit", "api wire", *["api transfer"] * 3, "mcp voucher", "mcp credit")
folder, seed, sessions = Path.cwd(), sys.argv[1], int(sys.argv[2])
luck = random.Random(f"{seed} {(folder / 'callers').stat().st_size}")
options = {"trust_env": False, "timeout": 90, "verify": False}  # All is plain HTTP, and loading certificates is slow.
bank = httpx.Client(base_url=os.environ["BANK_URL"], params={"pid": os.getpid()}, **options)


def note(**fact):
    with (folder / "callers").open("a") as file:
        file.write(json.dumps(fact) + "\n")


def is_stormy():
    return (folder / "storm").exists() and not (folder / "calm").exists()


def strikes(chance, fault):
    if struck := chance == 1 or (luck.random() < chance and is_stormy()):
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


def stay_away(number):
    """Leave a call that waits for a person, and come back after a while. Before the storm, a scene calls us back."""
    note(fault="caller left, and came back for its decision")
    back_at = time.monotonic() + (luck.uniform(4, 12) if (folder / "storm").exists() else math.inf)
    (away := folder / f"away {number}").touch()
    while away.exists() and time.monotonic() < back_at:
        time.sleep(0.1)


def over_the_api(tool, arguments, session, leave):
    gate.call("get_order", {"order": arguments["order"]}, session=session, call_id="1")
    write = partial(gate.call, tool, arguments, session=session, call_id="2", run=transfer)
    if leave:
        with suppress(Pending):
            return write(timeout=0.5)
        leave()
    return write()


def over_mcp(tool, arguments, session, leave):
    """As hosts do: ask again after any error, and follow a pending answer."""
    asked = {"name": tool, "arguments": arguments}
    while True:
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": asked}
        with suppress(httpx.TransportError):
            reply = mcp.post("/agents/desk/mcp?wait=1", json=body, headers={"Countersign-Session": session})
            last = reply.text.rpartition("data: ")[2]
            result = json.loads(last).get("result") if reply.is_success and last.startswith("{") else None
            told = json.loads(result["content"][0]["text"]) if result else {}
            if "ok" in told and told.get("error", {}).get("code") != "CONFLICT":
                return told
            if "request_id" in told and not strikes(0.3, "write repeated over MCP"):
                asked = {"name": "check_request", "arguments": {"request_id": told["request_id"]}}
            if "request_id" in told and leave:
                leave()
                leave = None
        time.sleep(0.5)


def converse(number):
    dice = random.Random(f"{seed} outside {number}")
    story = (folder / f"go {number}").read_text() or dice.choice(WRITES) + dice.choice(["", "", "", " leaves"])
    form, tool, *leaves = story.split()
    session = f"{form} {number}"
    payment = payment_of(dice, tool, 2 * number, 4 * sessions, session)
    if (folder / f"done {number}").exists() and (form == "mcp" or not strikes(replays, "finished call replayed")):
        return
    leave = partial(stay_away, number) if leaves else None
    told = (over_mcp if form == "mcp" else over_the_api)(tool, payment, session, leave)
    says_nothing = told.get("pending") or REPEAT in json.dumps(told)  # Of whether the money has moved.
    note(ref=payment["ref"], told=None if says_nothing else told["ok"], error=told.get("error"))


def run_session(number):
    try:
        converse(number)
    except Exception:
        note(violation=f"a caller broke off: session {number} {traceback.format_exc()}")
    (folder / f"done {number}").touch()


def released_sessions():
    for number in count():
        while not (folder / f"go {number}").exists():
            if (folder / "calm").exists() and not (folder / f"go {number}").exists():
                return
            time.sleep(0.1)
        yield number


replays = min(2 / sessions, 0.5)  # The chance for each finished call, whenever this process starts.
url, token = os.environ["COUNTERSIGN_URL"], os.environ["COUNTERSIGN_TOKEN"]
gate = Client(url, token, "desk")
gate._http._transport = BadLine(verify=False)
headers = {"Authorization": f"Bearer {token}", "Accept": "application/json, text/event-stream"}
mcp = httpx.Client(base_url=url, headers=headers, transport=BadLine(verify=False), **options)
with ThreadPoolExecutor(24) as threads:
    for released in released_sessions():
        threads.submit(run_session, released)
