"""Time and peak memory of `countersign lint` on generated JSON Lines, at a tenth of the size and at full size.

Usage: python tests/benchmarks/lint.py [--megabytes 50] [--shape NAME]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = os.environ.get("COUNTERSIGN_BIN", str(Path(sys.executable).with_name("countersign")))
PROPERTIES = {"order_id": {"type": "string", "description": "The order's id. " * 8}, "count": {"type": "integer"}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["order_id"], "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": f"tool_{n}", "parameters": SCHEMA}} for n in range(12)]


def exchange(n, items):
    function = {"name": f"tool_{n % 12}", "arguments": json.dumps({"order_id": f"A-{n}", "count": n})}
    order = [{"item": f"I-{n}-{item}", "name": "Desk lamp, brass", "price": 19.5} for item in range(items)]
    return [
        {"role": "assistant", "content": None, "tool_calls": [{"id": f"c{n}", "function": function}]},
        {"role": "tool", "tool_call_id": f"c{n}", "content": json.dumps(order)},
    ]


def record(n, rounds, items, policy, tools):
    messages = [{"role": "system", "content": "Be exact. " * policy}, {"role": "user", "content": f"Order {n}?"}]
    messages += [message for turn in range(rounds) for message in exchange(n * 12 + turn, items)]
    return {"messages": [*messages, {"role": "assistant", "content": "It has shipped."}], "tools": TOOLS[:tools]}


def log_lines(n):
    common = {"sessionId": "s" * 36, "uuid": f"{n:036}", "isSidechain": False}
    call = {"type": "tool_use", "id": f"t{n}", "name": "Read", "input": {"file_path": f"src/{n}.py"}}
    text = f"value_{n} = compute()\n" * 60
    result = {"type": "tool_result", "tool_use_id": f"t{n}", "content": text}
    return [
        {**common, "type": "assistant", "message": {"id": f"m{n}", "role": "assistant", "content": [call]}},
        {**common, "type": "user", "message": {"role": "user", "content": [result]}, "toolUseResult": text},
    ]


SHAPES = {
    "records": lambda n: [record(n, rounds=6, items=20, policy=600, tools=12)],
    "small-records": lambda n: [record(n, rounds=1, items=1, policy=1, tools=1)],
    "one-conversation": lambda n: exchange(n, items=20),
    "one-log": log_lines,
}


def generate(path, shape, size):
    with path.open("w") as file:
        for n in itertools.count():
            size -= sum(file.write(json.dumps(line) + "\n") for line in shape(n))
            if size <= 0:
                return


def measure(path, *flags):
    start = time.perf_counter()
    process = subprocess.Popen([COMMAND, "lint", str(path), *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"lint exited with {os.waitstatus_to_exitcode(status)}")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return f"{time.perf_counter() - start:5.2f} s ({usage.ru_utime + usage.ru_stime:5.2f} s CPU) {peak:4.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=50)
    parser.add_argument("--shape", choices=SHAPES, action="append")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "transcripts.jsonl"
        generate(path, SHAPES["records"], 1)
        print(f"{'start-up':27}{measure(path)}")
        for name in options.shape or SHAPES:
            for megabytes in (options.megabytes / 10, options.megabytes):
                generate(path, SHAPES[name], megabytes * 1e6)
                print(f"{name:18}{megabytes:4.0f} MB  {measure(path)}   --json {measure(path, '--json')}", flush=True)


if __name__ == "__main__":
    main()
