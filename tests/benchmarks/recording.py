"""What recording costs, beside LiteLLM's proxy and Phoenix's intake, on the workloads of ../shared/peers.

Usage: python -m tests.benchmarks.recording proxy [--litellm PROGRAM] [--database postgresql]
       python -m tests.benchmarks.recording traces [--phoenix PROGRAM] [--convention openinference]
       python -m tests.benchmarks.recording growth [--database postgresql]

That folder's README says how to install each peer, and how to keep Phoenix's gRPC port on loopback.
"""

import argparse
import json
import secrets
import shlex
import statistics
import sys
import time
from contextlib import contextmanager

import httpx

from tests.benchmarks.installation import DATABASES, installation, sized
from tests.benchmarks.outside import megabytes, mock_model, running, workload
from tests.support.database import FILE_NAME
from tests.support.product import free_port

ROUNDS = sized((20, 200), (2, 4))
# A span counts once it is a round or a call, and search and the overview know of it.
STORED_SPANS = "SELECT SUM(requests + calls) FROM loops_task WHERE id NOT IN (SELECT task_id FROM insight_change)"


@contextmanager
def ours(database):
    """The product, its process, a token, and the address of the model behind the agent `desk`."""
    with installation(database) as (product, _), mock_model(product.folder) as model:
        product.write_agents(f"from loops import ExternalAgent\ndesk = ExternalAgent('desk', upstream={model!r})")
        token = product.command("token", "demo").stdout.strip()
        yield product, product.serve(), token, model


def proxy(options):
    with ours(options.database) as (product, server, token, model):

        def measure(name, url, key, process):
            found = workload(
                "proxy_overhead.py",
                "--direct",
                model,
                "--proxied",
                url,
                "--key",
                key,
                "--pid",
                process.pid,
                *sized((), ("--repeats", 1)),
            )
            print(name, json.dumps(found), flush=True)
            return found

        own = measure("countersign", f"{product.url}/agents/desk/v1", token, server)
        with product.api("demo") as api:
            newest = api.get("/tasks").json()["items"]
            assert {len(api.get(f"/tasks/{task['id']}").json()["rounds"]) for task in newest} == {21}
        if options.litellm:
            route = {"model": "openai/rounds-20", "api_base": model, "api_key": "none"}
            listed = {"model_list": [{"model_name": "rounds-20", "litellm_params": route}]}
            (product.folder / "litellm.yaml").write_text(json.dumps(listed))
            url, key = f"http://127.0.0.1:{(port := free_port())}", f"sk-{secrets.token_hex(16)}"
            command = [options.litellm, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port]
            with running(command, f"{url}/health/liveliness", product.folder, LITELLM_MASTER_KEY=key) as process:
                theirs = measure("litellm", f"{url}/v1", key, process)
            ratios(own, theirs, "added_ms", "proxy_cpu_ms_per_request", "proxied_per_s")


def traces(options):
    def measure(name, url, process, done_when, file, *more):
        given = "--convention", options.convention, "--pid", process.pid, "--done-when", done_when, *more
        given += sized((), ("--conversations", 2))
        found = workload("otlp_intake.py", f"{url}/v1/traces", *given) | {"database_mb": round(megabytes(file), 1)}
        print(name, json.dumps(found), flush=True)
        return found

    with ours("sqlite") as (product, server, token, _):
        file = product.folder / "data" / FILE_NAME
        count = f"import sqlite3; print(sqlite3.connect({str(file)!r}).execute({STORED_SPANS!r}).fetchone())"
        done_when = shlex.join([sys.executable, "-S", "-c", count])
        own = measure("countersign", product.url, server, done_when, file, "--header", f"Authorization=Bearer {token}")
        if options.phoenix:
            url, folder = f"http://127.0.0.1:{(port := free_port())}", product.folder / "phoenix"
            folder.mkdir()
            env = {"HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": free_port(), "WORKING_DIR": folder}
            env = {f"PHOENIX_{name}": str(value) for name, value in env.items()}
            with running([options.phoenix, "serve"], f"{url}/healthz", folder, **env) as process:
                counted = url + "/graphql?query={projects{edges{node{recordCount}}}}"
                theirs = measure("phoenix", url, process, counted, folder / "phoenix.db")
            ratios(own, theirs, "spans_per_s", "server_cpu_s", "database_mb")


def growth(options):
    """What the proxy adds to the last five requests of a short and of a long loop, for each byte of them."""
    with ours(options.database) as (product, _, token, model), httpx.Client(trust_env=False, timeout=60) as http:
        http.headers["Authorization"] = f"Bearer {token}"
        addresses, for_each_megabyte = (model, f"{product.url}/agents/desk/v1"), {}
        for rounds in ROUNDS:
            last = [each for _ in range(3) for each in list(_loop(http, addresses, rounds))[-5:]]
            added, size = map(statistics.median, zip(*last, strict=True))
            for_each_megabyte[rounds] = added / size * 1e6
            print(f"{rounds} rounds: {added:.1f} ms added to a request of {size / 1000:.0f} kB", flush=True)
        short, long = ROUNDS
        print(
            f"a byte at {long} rounds costs {for_each_megabyte[long] / for_each_megabyte[short]:.2f} of one at {short}"
        )


def _loop(http, addresses, rounds):
    messages = [{"role": "user", "content": secrets.token_hex()}]
    for _ in range(rounds):
        body, times = json.dumps({"model": f"rounds-{rounds}", "messages": messages}).encode(), []
        for address in addresses:
            began = time.perf_counter()
            reply = http.post(f"{address}/chat/completions", content=body).raise_for_status()
            times.append((time.perf_counter() - began) * 1000)
        yield times[1] - times[0], len(body)
        messages.append(said := reply.json()["choices"][0]["message"])
        for call in said["tool_calls"]:
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": secrets.token_hex(512)})


def ratios(own, theirs, *names):
    print("ours over theirs:", ", ".join(f"{name} {own[name] / theirs[name]:.2f}" for name in names))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    benchmarks = {each.__name__: each for each in (proxy, traces, growth)}
    parser.add_argument("benchmark", choices=benchmarks, nargs="?", help="without one, all three run")
    parser.add_argument("--database", choices=DATABASES, default="sqlite")
    parser.add_argument("--convention", choices=["genai", "openinference"], default="genai")
    parser.add_argument("--litellm", metavar="PROGRAM")
    parser.add_argument("--phoenix", metavar="PROGRAM")
    options = parser.parse_args()
    for name in [options.benchmark] if options.benchmark else benchmarks:
        benchmarks[name](options)


if __name__ == "__main__":
    main()
