"""How long streamed text takes from the provider to an API listener. The provider sends a word every 25 ms or so.

Usage: python -m tests.benchmarks.streaming
"""

import json
import random
import time

from tests.benchmarks.installation import DATABASES, installation, percentile, sized
from tests.providers.loopback import delta

WORDS, GOAL = sized(400, 5), 150


def measure(product, provider):
    product.serve()
    sent, delays, pace = [], [], random.Random(0)

    def words():
        time.sleep(1)  # The listener connects meanwhile.
        for _ in range(WORDS):
            sent.append(time.perf_counter())
            yield delta(content="word ")
            time.sleep(pace.uniform(0, 0.05))
        time.sleep(0.5)
        yield delta("stop")

    provider.script.append(words())
    with product.api("demo") as api:
        task = api.post("/tasks", json={"agent": "talker", "prompt": "Talk."}).json()["id"]
        with api.stream("GET", f"/tasks/{task}/events") as reply:
            for line in reply.iter_lines():
                if line.startswith('data: {"text"'):
                    now, words_heard = time.perf_counter(), json.loads(line.removeprefix("data: "))["text"].count(" ")
                    delays += [(now - at) * 1000 for at in sent[len(delays) : words_heard]]
    assert len(delays) == WORDS, f"Only {len(delays)} words came as drafts."
    median, most, worst = (percentile(delays, share) for share in (0.5, 0.95, 1))
    return (
        f"a word arrives after {median:.0f} ms at the median, {most:.0f} ms at the 95th percentile "
        f"({most / GOAL:.2f} times the goal of {GOAL} ms) and {worst:.0f} ms at worst"
    )


if __name__ == "__main__":
    for database in DATABASES:
        with installation(database) as parts:
            print(f"{database}: {measure(*parts)}", flush=True)
