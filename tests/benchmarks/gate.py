"""What the gate costs: a read beside one of our own rounds, hearing of an approval, and callers that only wait.

Usage: python -m tests.benchmarks.gate [sqlite] [postgresql]
"""

import asyncio
import json
import resource
import secrets
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from loops.client import Client
from tests.benchmarks.installation import DATABASES, installation, percentile, sized
from tests.benchmarks.rounds import milliseconds_a_round
from tests.support.product import eventually

RUNS, READS, APPROVALS, WAITERS = sized((5, 50, 30, 1000), (1, 3, 1, 10))
CALLERS = 8


def milliseconds_a_read(gate):
    session, began = secrets.token_hex(8), time.perf_counter()
    for number in range(READS):
        assert gate.call("read_page", {"key": "a"}, session=session, call_id=str(number))["ok"]
    return (time.perf_counter() - began) * 1000 / READS


def reads(api, gate, provider):
    start, pairs = lambda: api.post("/tasks", json={"agent": "reader", "prompt": "Read."}), []
    for _ in range(RUNS):
        pairs.append((milliseconds_a_read(gate), milliseconds_a_round(provider, start)))
        time.sleep(sized(1.5, 0))  # The ended task is indexed meanwhile.
    read, round_ = (statistics.median(column) for column in zip(*pairs, strict=True))
    return f"a gated read takes {read:.1f} ms, {read / round_:.1f} times a round's {round_:.1f} ms"


def throughput(gate, server):
    """The callers share the machine with the server, so its processor time says what it could serve alone."""
    began, used = time.perf_counter(), sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(CALLERS) as callers:
        list(callers.map(milliseconds_a_read, [gate] * CALLERS))
    count, seconds = CALLERS * READS, time.perf_counter() - began
    time.sleep(sized(1.5, 0))  # Indexing them is part of their cost.
    each = (sum(server.cpu_times()[:2]) - used) * 1000 / count
    return (
        f"{CALLERS} callers get {count / seconds:.0f} reads a second, for {each:.1f} ms of the server's processor each"
    )


def propose(api, session, order):
    arguments = json.dumps({"order_id": order, "amount": 1})
    body = {"session": session, "call_id": order, "tool": "refund", "arguments": arguments}
    return api.post("/agents/desk/calls", json=body).raise_for_status().json()["id"]


def approvals(api):
    """The tool says when it was entered, and returns at once."""
    from_result, from_approval = [], []
    with ThreadPoolExecutor(1) as thread:
        for number in range(APPROVALS):
            path = f"/calls/{propose(api, 'approvals', f'A{number}')}"
            operation = api.get(f"/operations/{eventually(lambda path=path: api.get(path).json()['operation'])}").json()
            waiting = thread.submit(lambda path=path: (api.get(f"{path}?wait=30").json(), time.time()))
            time.sleep(0.2)
            approved = time.time()
            api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
            call, heard = waiting.result()
            from_result.append((heard - call["result"]["data"]["entered"]) * 1000)
            from_approval.append((heard - approved) * 1000)
    figures = (
        f"{statistics.median(ms):.0f} ms (p95 {percentile(ms, 0.95):.0f})" for ms in (from_result, from_approval)
    )
    return "a waiting caller hears {} after the tool, and {} after the approval was sent".format(*figures)


async def waiters(product, api, server):
    """Ten callers wait for each of a hundred writes."""
    calls = [propose(api, f"waiting {number}", f"W{number}") for number in range(WAITERS // 10)]
    eventually(lambda: api.get(f"/calls/{calls[-1]}").json()["operation"])
    before, lines = server.num_threads(), []
    for call in calls * 10:
        lines.append(await asyncio.open_connection("127.0.0.1", product.port))
        head = f"Host: 127.0.0.1\r\nAuthorization: {api.headers['Authorization']}"
        lines[-1][1].write(f"GET /api/v1/calls/{call}?wait=120 HTTP/1.1\r\n{head}\r\n\r\n".encode())
        await asyncio.sleep(0.005)  # All at once, they would overfill the server's queue.
    answers = [asyncio.create_task(reader.read(1)) for reader, _ in lines]
    eventually(lambda: server.cpu_percent(sized(1, 0.1)) < 30)
    busy, threads = server.cpu_percent(sized(2, 0.1)), server.num_threads()
    assert not (await asyncio.wait(answers, timeout=0.2))[0]
    return f"{WAITERS:,} waiting callers: {before} threads before, {threads} with them, and {busy:.0f}% of a core"


def main():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for database in sys.argv[1:] or DATABASES:
        with installation(database) as (product, provider):
            server = psutil.Process(product.serve().pid)
            with product.api("demo") as api, Client(product.url, api.headers["Authorization"][7:], "desk") as gate:
                print(f"{database}: {reads(api, gate, provider)}", flush=True)
                print(f"{database}: {throughput(gate, server)}", flush=True)
                print(f"{database}: {approvals(api)}", flush=True)
                print(f"{database}: {asyncio.run(waiters(product, api, server))}", flush=True)


if __name__ == "__main__":
    main()
