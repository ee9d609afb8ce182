"""How many rounds a second 1, 2 and 4 workers do on PostgreSQL and Redis, and where the processor time goes.

Usage: python -m tests.benchmarks.workers. The tasks are queued first. Each has ten rounds of two reads of 1 kB.
"""

import time
from collections import Counter
from contextlib import suppress

import psutil

from tests.benchmarks.installation import installation, sized
from tests.support.product import eventually
from tests.support.provider import answer, call, propose

TASKS, ROUNDS = sized((300, 10), (5, 10))


def processor_seconds(workers):
    """So far, by what each of this benchmark's processes is."""
    me, seconds = psutil.Process(), Counter()
    for process in (me, *me.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            name = "workers" if process.pid in workers else "the mock model" if process == me else process.name()
            seconds[name] += sum(process.cpu_times()[:2])
    return seconds


def measure(product, provider, count):
    asked = []

    def reply(request):
        provider.requests.clear()
        asked.append(None)
        is_last = sum(message["role"] == "tool" for message in request["messages"]) == 2 * (ROUNDS - 1)
        return answer("Done.") if is_last else propose(*(call("read_page", {"key": key}) for key in "ab"))

    def after(share):
        eventually(lambda: len(asked) >= TASKS * ROUNDS * share, 600)
        return time.perf_counter(), len(asked), processor_seconds(workers)

    provider.fallback = reply
    product.serve("--no-worker")
    with product.api("demo") as api:
        for _ in range(TASKS):
            api.post("/tasks", json={"agent": "reader", "prompt": "Read."}).raise_for_status()
    workers = {product.spawn("worker").pid for _ in range(count)}
    # The start and the end are left out, because not every worker is busy then.
    seconds, rounds, used = (late - early for early, late in zip(after(0.2), after(0.9), strict=True))
    shares = ", ".join(f"{name} {each / seconds:.0%}" for name, each in used.most_common())
    return rounds / seconds, f"of one core: {shares}"


if __name__ == "__main__":
    rates = {}
    for count in sized((1, 2, 4), (1,)):
        with installation("postgresql") as parts:
            rates[count], shares = measure(*parts, count)
        print(f"{count} workers: {rates[count]:.0f} rounds a second, {rates[count] / rates[1]:.2f} times one; {shares}")
