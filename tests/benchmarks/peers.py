"""A round and its storage, beside bare DBOS steps and a loop in memory, on the workload of ../shared/peers.

Usage: python -m tests.benchmarks.peers [PYTHON], where PYTHON has that folder's requirements installed. Without it,
DBOS is left out.
"""

import argparse
import statistics
import sys
import time

from tests.benchmarks.installation import installation, sized
from tests.benchmarks.outside import PEERS, megabytes, mock_model, workload
from tests.support.database import FILE_NAME

ROUNDS, RUNS = sized((100, 9), (3, 1))
AGENTS = f"""
import os

import common
from loops import Agent, Budget, Model, read_tool

@read_tool
def lookup(key: str) -> str:
    "Read a record."
    return common.read_result(key)

model = Model("rounds-{ROUNDS}", base_url=os.environ["PROVIDER_URL"])
reader = Agent("reader", model=model, tools=[lookup], budget=Budget(requests={ROUNDS + 1}, calls={2 * ROUNDS}))
"""


def our_task(api, file):
    """Timed from the request until its end is heard. What is stored includes the search index, which comes later."""
    before, began = megabytes(file), time.perf_counter()
    task = api.post("/tasks", json={"agent": "reader", "prompt": "go"}).raise_for_status().json()["id"]
    with api.stream("GET", f"/tasks/{task}?wait=60") as ended:
        taken = time.perf_counter() - began
        ended.read()
    assert ended.json()["status"] == "completed", ended.text[:500]
    time.sleep(sized(2, 0))
    return taken * 1000 / ROUNDS, megabytes(file) - before


def main(python):
    def theirs(script, *flags):
        found = workload(
            script, "--url", model, "--rounds", ROUNDS, "--tasks", 1, *flags, python=python or sys.executable
        )
        return found["ms_per_round"], found["bytes_per_task"] / 1e6

    with installation("sqlite") as (product, _), mock_model(product.folder) as model:
        product.write_agents(AGENTS)
        product.env.update(PYTHONPATH=str(PEERS), PROVIDER_URL=model)
        product.serve()
        with product.api("demo") as api:
            loops = {
                "Countersign": lambda: our_task(api, product.folder / "data" / FILE_NAME),
                "in memory": lambda: theirs("floor_rounds.py"),
            }
            if python:
                loops["bare DBOS"] = lambda: theirs("dbos_rounds.py", "--plain", "--wal")
            runs = [{name: loop() for name, loop in loops.items()} for _ in range(RUNS)]
    medians = {name: [statistics.median(run[name][part] for run in runs) for part in (0, 1)] for name in loops}
    for name, (taken, stored) in medians.items():
        print(f"{name}: {taken:.1f} ms a round, {stored:.2f} MB; we take {medians['Countersign'][0] / taken:.2f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", nargs="?")
    main(parser.parse_args().python)
