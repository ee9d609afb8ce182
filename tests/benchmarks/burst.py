"""How long an approved write waits while 500 tasks arrive at once, against the same wait at rest.

Usage: python -m tests.benchmarks.burst [--database sqlite]
"""

import argparse
import json
import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.installation import DATABASES, IS_TINY, installation, percentile, sized
from tests.benchmarks.processes import start
from tests.support.bank import order_call, refund_call
from tests.support.product import eventually
from tests.support.provider import answer, propose

TASKS, APPROVALS = sized((500, 5), (20, 1))


def measure(product, provider):
    entered = {}

    def reply(request):
        last = request["messages"][-1]
        if last["role"] == "tool" and "entered" in (data := json.loads(last["content"])["data"]):
            entered[request["messages"][-3]["content"]] = float(data["entered"])
            return answer("Paid.")
        return propose(order_call()) if len(request["messages"]) < 6 else answer("Done.")

    def pending(order):
        provider.script.append(propose(refund_call(order_id=order)))
        task = api.post("/tasks", json={"agent": "shop", "prompt": order}).json()["id"]
        api.get(f"/tasks/{task}?wait=60")
        return order, api.get("/operations", params={"task": task}).json()["items"][0]

    def waits(operations):
        """In ms, from each approval's request until its tool is entered."""
        sent = {}
        for order, operation in operations:
            sent[order] = time.time()
            api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()
            time.sleep(0.3)
        eventually(lambda: sent.keys() <= entered.keys(), 300)
        return [(entered[order] - at) * 1000 for order, at in sent.items()]

    provider.fallback = reply
    product.serve()
    with product.api("demo") as api, ThreadPoolExecutor(8) as callers:
        operations = [pending(f"A{number}") for number in range(2 * APPROVALS)]
        at_rest = percentile(waits(operations[:APPROVALS]), 0.5)
        list(callers.map(lambda _: start(api), range(TASKS)))
        backlog = len(api.get("/tasks", params={"status": "queued"}).json()["items"])
        assert backlog or IS_TINY, "The tasks were done as fast as they arrived."
        busy = waits(operations[APPROVALS:])
    median = percentile(busy, 0.5)
    return f"{median:.0f} ms (at most {max(busy):.0f}), {median / at_rest:.1f} times the {at_rest:.0f} ms at rest"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, action="append")
    for database in parser.parse_args().database or DATABASES:
        with installation(database) as parts:
            print(f"{database}: {measure(*parts)}", flush=True)
