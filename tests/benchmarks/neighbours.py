"""How soon an approved write starts beside a neighbour that wants the whole server, against the same at rest.

Usage: python -m tests.benchmarks.neighbours [--database sqlite] [--part sign_ins]

The part `resume` measures something else: how 200 paused refunds, whose tool takes 10 s, end once writes are resumed.
The neighbours' callers run in a process of their own, so that they do not slow the clock that times the writes.
"""

import argparse
import asyncio
import itertools
import json
import multiprocessing
import os
import re
import resource
import secrets
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import aiohttp
import psutil

from tests.benchmarks.gate import propose
from tests.benchmarks.installation import DATABASES, IS_TINY, installation, seed, sized
from tests.benchmarks.lint import SHAPES
from tests.support.product import eventually

WRITES, WARM_UP_SECONDS = sized((9, 3), (1, 0.2))
REFUNDS, TOOL_SECONDS = sized((200, 10), (3, 0.1))
OLD_TASKS = sized(10_000, 20)


async def guess_a_password(http):
    async with http.get("/login/") as page:
        csrf = re.search(r'name="csrfmiddlewaretoken" value="([^"]+)"', await page.text())[1]
    return await http.post(
        "/login/", data={"username": secrets.token_hex(8), "password": "x", "csrfmiddlewaretoken": csrf}
    )


async def import_a_file(http):
    first = secrets.randbelow(10**9)
    lines = [json.dumps(SHAPES["records"](first + number)[0]) for number in range(sized(100, 1))]  # About 2 MB.
    return await http.post("/api/v1/imports", data="\n".join(lines))


async def read_through_the_gate(http):
    body = {"session": secrets.token_hex(8), "call_id": "1", "tool": "read_page", "arguments": '{"key": "a"}'}
    return await http.post("/api/v1/agents/desk/calls?wait=25", json=body)


def keep_calling(url, authorization, request, callers):
    async def caller():
        options = {"headers": {"Authorization": authorization}, "cookie_jar": aiohttp.CookieJar(unsafe=True)}
        async with aiohttp.ClientSession(url, **options) as http:
            while True:
                async with await request(http) as response:
                    assert response.status in (200, 429, 503), await response.text()
                await asyncio.sleep(float(response.headers.get("Retry-After", 0)))

    async def all_callers():
        await asyncio.gather(*(caller() for _ in range(callers)))

    os.nice(10)  # Real callers would have machines of their own.
    asyncio.run(all_callers())


def flood(request, callers):
    @contextmanager
    def neighbour(product, api):
        arguments = product.url, api.headers["Authorization"], request, sized(callers, 2)
        process = multiprocessing.get_context("spawn").Process(target=keep_calling, args=arguments)
        process.start()
        try:
            time.sleep(WARM_UP_SECONDS + 1)
            yield
            assert process.is_alive(), "The callers failed."
        finally:
            process.kill()
            process.join()

    return neighbour


@contextmanager
def retention(product, api):
    """The server is started again with a retention of one day, so nearly all of the seeded tasks are due."""
    product.kill()
    product.env["COUNTERSIGN_RETENTION_DAYS"] = "1"
    product.serve()
    yield


@contextmanager
def erasure(product, api):
    """An admin erases one seeded task after another, so SQLite's files are being cleared all the while."""
    product.command("adduser", "root", "--role", "admin", "--password-stdin", stdin=product.PASSWORD).check_returncode()
    old, is_over = api.get("/tasks?status=completed&agent=shop").json()["items"], threading.Event()

    def keep_erasing():
        with product.api("root") as admin:
            for task in itertools.takewhile(lambda _: not is_over.is_set(), old):
                admin.post(f"/tasks/{task['id']}/erase", timeout=60).raise_for_status()

    with ThreadPoolExecutor(1) as pool:
        erasing = pool.submit(keep_erasing)
        time.sleep(WARM_UP_SECONDS)
        try:
            yield
            assert IS_TINY or not erasing.done(), "The erasures ended before the writes did."
        finally:
            is_over.set()
        erasing.result()


NEIGHBOURS = {
    "sign_ins": flood(guess_a_password, 30),
    "imports": flood(import_a_file, 12),
    "gate_callers": flood(read_through_the_gate, 800),
    "erasure": erasure,
    "retention": retention,
}


def waiting_write(api, order):
    call = propose(api, order, order)
    operation = eventually(lambda: api.get(f"/calls/{call}").json()["operation"])
    return call, api.get(f"/operations/{operation}").json()


def approve(api, operation):
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()


def timings(product, api, writes):
    """The median milliseconds from sending an approval until its tool is entered, and those of a health probe."""
    starts, probes = [], []
    for call, operation in writes:
        time.sleep(sized(0.4, 0))
        sent = time.time()
        approve(api, operation)
        time.sleep(sized(0.3, 0))  # Asking for the result would be part of what is timed.
        starts.append(api.get(f"/calls/{call}?wait=120").json()["result"]["data"]["entered"] - sent)
        probes.append(api.get(f"{product.url}/healthz").raise_for_status().elapsed.total_seconds())
    return statistics.median(starts) * 1000, statistics.median(probes) * 1000


def beside(name, product):
    if name in ("erasure", "retention"):
        seed(product, finished=OLD_TASKS, waiting=0)
    product.serve()
    with product.api("demo") as api:
        writes = [waiting_write(api, f"N{number}") for number in range(2 * WRITES)]
        at_rest, _ = timings(product, api, writes[:WRITES])
        with NEIGHBOURS[name](product, api):
            busy, probe = timings(product, api, writes[WRITES:])
    return (
        f"beside {name} a write starts in {busy:.0f} ms, {busy / at_rest:.1f} times the {at_rest:.0f} ms at rest, "
        f"and /healthz answers in {probe:.0f} ms"
    )


def resume(product):
    product.env["REFUND_SECONDS"] = str(TOOL_SECONDS)
    server = psutil.Process(product.serve().pid)
    product.command("pause").check_returncode()
    with product.api("demo") as api:
        writes = [waiting_write(api, f"R{number}") for number in range(REFUNDS)]
        for _, operation in writes:
            approve(api, operation)
        time.sleep(WARM_UP_SECONDS)
        paused = server.cpu_percent(WARM_UP_SECONDS)
        product.command("resume").check_returncode()
        results = [api.get(f"/calls/{call}?wait=60").json()["result"] for call, _ in writes]
    ended = time.time()
    first = min(result["data"]["entered"] for result in results) - TOOL_SECONDS
    return (
        f"{REFUNDS} paused refunds cost {paused:.1f}% of a core; all have succeeded {ended - first:.1f} s after "
        f"the first is sent, {(ended - first) / TOOL_SECONDS:.1f} times their tool's {TOOL_SECONDS} s"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--database", choices=DATABASES, action="append")
    parser.add_argument("--part", choices=[*NEIGHBOURS, "resume"], action="append")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for database, name in itertools.product(options.database or DATABASES, options.part or [*NEIGHBOURS, "resume"]):
        with installation(database) as (product, _):
            print(f"{database}: {resume(product) if name == 'resume' else beside(name, product)}", flush=True)


if __name__ == "__main__":
    main()
