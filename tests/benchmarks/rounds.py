"""What a round costs, against a loop in memory that stores and checks nothing. Each round has two reads of 1 kB.

Usage: python -m tests.benchmarks.rounds
"""

import statistics
import time

import httpx

from tests.benchmarks.installation import DATABASES, installation
from tests.support.product import eventually
from tests.support.provider import answer, call, propose

ROUNDS, RUNS = 100, 9


def milliseconds_a_round(provider, begin):
    """Timed at the provider, from the first request to the last."""
    times = []

    def reply(request):
        provider.requests.clear()
        times.append(time.perf_counter())
        reads = [call("read_page", {"key": key}) for key in "ab"]
        return propose(*reads) if len(times) <= ROUNDS else answer("Done.")

    provider.fallback = reply
    begin()
    eventually(lambda: len(times) > ROUNDS)
    return (times[-1] - times[0]) * 1000 / ROUNDS


def in_memory(url):
    messages = [{"role": "user", "content": "Read."}]
    with httpx.Client(base_url=url, trust_env=False) as client:
        while messages[-1].get("content") != "Done.":
            reply = client.post("/chat/completions", json={"messages": messages}).json()["choices"][0]["message"]
            results = [{"tool_call_id": each["id"], "content": "x" * 1024} for each in reply.get("tool_calls", [])]
            messages += [reply, *({"role": "tool", **result} for result in results)]


def measure(product, provider):
    product.serve()
    with product.api("demo") as api:
        loops = lambda: api.post("/tasks", json={"agent": "reader", "prompt": "Read."}), lambda: in_memory(provider.url)
        pairs = []
        for _ in range(RUNS):
            pairs.append([milliseconds_a_round(provider, begin) for begin in loops])
            time.sleep(1.5)  # The ended task is indexed meanwhile.
    ours, floor = (statistics.median(column) for column in zip(*pairs, strict=True))
    return f"{ours:.1f} ms a round, {ours / floor:.1f} times the {floor:.1f} ms of a loop in memory"


if __name__ == "__main__":
    for database in DATABASES:
        with installation(database) as parts:
            print(f"{database}: {measure(*parts)}", flush=True)
