"""What `countersign serve` costs: to start, at rest, from an approval to its write, and with many tasks waiting.

Usage: python -m tests.benchmarks.processes [--scale 0.1] [--database sqlite]
"""

import argparse
import socket
import statistics
import threading
import time

import httpx
import psutil

from tests.benchmarks.installation import DATABASES, installation, percentile, seed, sized
from tests.support.bank import refund_call
from tests.support.product import eventually
from tests.support.provider import answer, propose


def megabytes(process):
    return psutil.Process(process.pid).memory_info().rss / 1e6


def idle_percent(process, seconds):
    time.sleep(sized(2, 0))
    return psutil.Process(process.pid).cpu_percent(seconds)


def start(api):
    return api.post("/tasks", json={"agent": "shop", "prompt": "Hello"}).raise_for_status().json()["id"]


def start_up(product, provider, scale):
    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", product.port)) == 0

    times = []
    with httpx.Client(trust_env=False, timeout=60) as client:
        for _ in range(max(round(5 * scale), 1)):
            product.kill()
            began, server = time.perf_counter(), product.spawn("serve", "--port", product.port)
            eventually(listens)
            client.get(f"{product.url}/healthz").raise_for_status()
            times.append(time.perf_counter() - began)
    idle = f"{idle_percent(server, 10 * scale):.1f}% of a core, {megabytes(server):.0f} MB"
    return f"ready in {statistics.median(times):.2f} s (median of {len(times)}); at rest {idle}"


def approval(product, provider, scale):
    product.serve()
    after_request, after_response = [], []
    with product.api("demo") as api:
        for number in range(max(round(50 * scale), 1)):
            provider.script.append(propose(refund_call(order_id=f"A{number}")))
            task = start(api)
            eventually(lambda task=task: api.get(f"/tasks/{task}").json()["status"] == "awaiting_approval")
            [operation] = api.get("/operations", params={"task": task}).json()["items"]
            sent, asked = time.time(), len(provider.requests)
            api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()
            answered = time.time()
            eventually(lambda asked=asked: len(provider.requests) > asked)
            entered = float(provider.told()[0]["data"]["entered"])
            after_request.append((entered - sent) * 1000), after_response.append((entered - answered) * 1000)
    spread = [
        f"{percentile(ms, 0.5):.1f} ms (p95 {percentile(ms, 0.95):.1f})" for ms in (after_response, after_request)
    ]
    return f"the tool is entered {spread[0]} after the approval's response, {spread[1]} after its request"


def slow_model(product, provider, scale):
    server, count, release = product.serve(), round(200 * scale), threading.Event()
    provider.fallback = lambda _: release.wait(600) and answer("Done.")
    with product.api("demo") as api:
        tasks = [start(api) for _ in range(count)]
        eventually(lambda: len(provider.requests) == count)
        cost = f"{idle_percent(server, 10 * scale):.1f}% of a core, {megabytes(server):.0f} MB"
        release.set()
        eventually(lambda: all(api.get(f"/tasks/{task}").json()["status"] == "completed" for task in tasks))
    return f"{count} tasks wait for a model in one process: {cost}"


def waiting(product, provider, scale):
    count = round(10_000 * scale)
    seed(product, finished=0, waiting=count)
    server = product.serve()
    assert f"{count:,} awaiting approval" in (status := product.command("status").stdout), status
    assert "0 running, 0 due" in status
    cost = f"{idle_percent(server, 30 * scale):.1f}% of a core, {megabytes(server):.0f} MB"
    return f"{count:,} tasks wait for approval, and hold no worker: {cost}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="of the counts and the time spent watching")
    parser.add_argument("--database", choices=DATABASES, action="append")
    options = parser.parse_args()
    for database in options.database or DATABASES:
        for benchmark in (start_up, approval, slow_model, waiting):
            with installation(database) as (product, provider):
                print(f"{database}: {benchmark(product, provider, options.scale)}", flush=True)


if __name__ == "__main__":
    main()
