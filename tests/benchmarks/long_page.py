"""How long the page of a task of 10,000 rounds takes to open, against that of one of 100.

Usage: python -m tests.benchmarks.long_page [--rounds 10000] [--database sqlite]

Both are imported logs with times and two failed calls. The pages take turns, and each figure is a median of 15.
"""

import argparse
import json
import statistics
import time
from datetime import UTC, datetime, timedelta

from tests.benchmarks.installation import DATABASES, installation
from tests.benchmarks.pages import browser

START = datetime(2026, 1, 1, tzinfo=UTC)


def log(rounds):
    contents = [("user", f"Fix the build in {rounds} rounds")]
    for number in range(1, rounds):
        made = {"type": "tool_use", "id": f"t{number}", "name": "Bash", "input": {"command": f"make {number}"}}
        told = {"type": "tool_result", "tool_use_id": f"t{number}", "content": f"Output {number}. " * 30}
        contents += [("assistant", [made]), ("user", [told | {"is_error": number in (37, rounds - 9)}])]
    contents.append(("assistant", "All 3 builds pass."))
    for second, (kind, content) in enumerate(contents):
        at = (START + timedelta(seconds=second)).isoformat()
        yield json.dumps({"type": kind, "sessionId": "s", "timestamp": at, "message": {"content": content}})


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--rounds", type=int, default=10_000)
    parser.add_argument("--database", choices=DATABASES, default="sqlite")
    options = parser.parse_args()
    with installation(options.database) as (product, _):
        product.serve()
        with browser(product, "demo") as client:
            pages = {}
            for rounds in (100, options.rounds):
                form = {"csrfmiddlewaretoken": client.cookies["csrftoken"]}
                opened = client.post("/import/", data=form, files={"files": ("log.jsonl", "\n".join(log(rounds)))})
                pages[rounds] = opened.raise_for_status().url.path
            for name, query in (("first page", ""), ("last page", "?from={}"), ("problems", "?only=problems")):
                seconds = {rounds: [] for rounds in pages}
                for _ in range(15):
                    for rounds, path in pages.items():
                        started = time.perf_counter()
                        client.get(path + query.format(rounds - 49)).raise_for_status()
                        seconds[rounds].append(time.perf_counter() - started)
                short, long = map(statistics.median, seconds.values())
                print(f"{name}: {short * 1000:.0f} ms and {long * 1000:.0f} ms, {long / short:.2f} times")


if __name__ == "__main__":
    main()
