"""What a round costs, against the first release and a loop in memory that stores and checks nothing.
Each round has two reads of 1 kB.

Usage: python -m tests.benchmarks.rounds [sqlite] [postgresql]
"""

import statistics
import sys
import time

import httpx

from tests.benchmarks.installation import DATABASES, installation, sized
from tests.support.product import eventually
from tests.support.provider import answer, call, propose

ROUNDS, RUNS = sized((100, 9), (3, 1))
INDEXING_SECONDS = sized(1.2, 0)  # The pause after a task, in which it is indexed.
FIRST_RELEASE = "4fd3c21"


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


def served(product, provider):
    """A function that times one task."""
    product.serve()
    headers = {"Authorization": f"Bearer {product.command('token', 'demo').stdout.strip()}"}
    task = {"json": {"agent": "reader", "prompt": "Read."}, "headers": headers, "trust_env": False}
    return lambda: milliseconds_a_round(provider, lambda: httpx.post(f"{product.url}/api/v1/tasks", **task))


def measure(database):
    with installation(database) as (product, provider), installation(database, FIRST_RELEASE) as first:
        loops = (
            served(product, provider),
            served(*first),
            lambda: milliseconds_a_round(provider, lambda: in_memory(provider.url)),
        )
        runs = [[(loop(), time.sleep(INDEXING_SECONDS))[0] for loop in loops] for _ in range(RUNS)]
    ours, before, floor = (statistics.median(column) for column in zip(*runs, strict=True))
    return (
        f"{ours:.1f} ms a round: {ours / before:.2f} times the first release's {before:.1f} ms, "
        f"and {ours / floor:.1f} times the {floor:.1f} ms of a loop in memory"
    )


if __name__ == "__main__":
    for database in sys.argv[1:] or DATABASES:
        print(f"{database}: {measure(database)}", flush=True)
