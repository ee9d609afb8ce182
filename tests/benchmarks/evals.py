"""How long 200 cases take against a model that takes 1 s, and what that does to live tasks meanwhile.

Each case takes three requests: a read, a refund and the answer. The live tasks' model answers at once, so their times
are all our own. They come one after another, about one a second.

Usage: python -m tests.benchmarks.evals [DATABASE...]
"""

import json
import queue
import re
import statistics
import sys
import time
from itertools import pairwise

import httpx

from tests.benchmarks.installation import DATABASES, installation, sized
from tests.support.forms import submit_to
from tests.support.product import eventually
from tests.support.provider import answer, call, propose

CASES, MODEL_SECONDS, LIVE_ROUNDS, IDLE_TASKS = sized((200, 1, 4, 8), (2, 0.5, 1, 1))


def replies_for(order):
    read, refund = call("get_order", {"order_id": order}), call("refund", {"order_id": order, "amount": 1})
    return [propose(read), propose(refund), answer("Done.")]


def conversation(order):
    messages = [{"role": "user", "content": order}]
    for reply in replies_for(order):
        messages.append(reply["choices"][0]["message"])
        messages += [
            {"role": "tool", "tool_call_id": c["id"], "content": "{}"} for c in messages[-1].get("tool_calls", [])
        ]
    return json.dumps({"messages": messages})


class Model:
    def __init__(self, provider):
        self.provider, self.live_requests, provider.fallback = provider, queue.Queue(), self.reply

    def reply(self, request):
        self.provider.requests.clear()
        order, results = request["messages"][1]["content"], [m for m in request["messages"] if m["role"] == "tool"]
        if not order.startswith("live"):
            time.sleep(MODEL_SECONDS)
            return replies_for(order)[len(results)]
        self.live_requests.put((time.time(), results))
        return replies_for(order)[max(len(results) - LIVE_ROUNDS + 1, 0)]


def live_task(api, model):
    """The times of its rounds, and from the start of its approval to the tool."""
    task = api.post("/tasks", json={"agent": "shop", "prompt": f"live {time.time()}"}).json()["id"]
    asked = [model.live_requests.get(timeout=60)[0] for _ in range(LIVE_ROUNDS + 1)]
    time.sleep(0.15)
    [operation] = eventually(lambda: api.get("/operations", params={"task": task}).json()["items"])
    began = time.time()
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()
    entered = json.loads(model.live_requests.get(timeout=60)[1][-1]["content"])["data"]["entered"]
    time.sleep(0.7)
    return [later - earlier for earlier, later in pairwise(asked)], entered - began


def medians(tasks):
    return statistics.median(t for rounds, _ in tasks for t in rounds), statistics.median(write for _, write in tasks)


def measure(product, provider):
    product.serve()
    model = Model(provider)
    with product.api("demo") as api, httpx.Client(base_url=product.url, trust_env=False, timeout=120) as browser:
        stored = api.post("/imports", content="\n".join(conversation(f"A{n}") for n in range(CASES))).json()["items"]
        submit_to(browser, "/login/", username="demo", password=product.PASSWORD)
        submit_to(browser, "/evals/add/", name="all", chosen=[each["task"] for each in stored])
        idle = [live_task(api, model) for _ in range(IDLE_TASKS)]
        began, busy = time.monotonic(), []
        run = submit_to(browser, "/evals/suites/1/run/", agent="shop", repeat=1).url
        while "Cancel the run" in (page := browser.get(f"{run}?only=failed").text):
            busy.append(live_task(api, model))
        seconds = time.monotonic() - began
        idle += [live_task(api, model) for _ in range(IDLE_TASKS)]
    figures = [
        f"{name} {during * 1000:.1f} ms, {during / alone:.2f} times the {alone * 1000:.1f} ms of an idle server"
        for name, during, alone in zip(("a live round", "an approved write"), medians(busy), medians(idle), strict=True)
    ]
    return (
        f"{re.search(r'[0-9]+ of [0-9]+ passed', page)[0]} in {seconds:.1f} s; {'; '.join(figures)} ({len(busy)} tasks)"
    )


if __name__ == "__main__":
    for database in sys.argv[1:] or DATABASES:
        with installation(database) as parts:
            print(f"{database}: {measure(*parts)}", flush=True)
