"""What open tabs and event streams cost, and how soon a change is heard. Each has a connection of its own.

Usage: python -m tests.benchmarks.listeners [--database sqlite] [--part idle_streams]
"""

import argparse
import asyncio
import itertools
import json
import re
import resource
import shutil
import threading
import time
from contextlib import contextmanager
from urllib.parse import urlencode

import psutil
from playwright.sync_api import sync_playwright

from tests.benchmarks.installation import DATABASES, installation, percentile, seed, sized
from tests.benchmarks.pages import browser
from tests.benchmarks.processes import megabytes, start
from tests.support.product import eventually
from tests.support.provider import answer

TABS, LISTENERS, CHANGES = sized((500, 2000, 15), (3, 5, 1))
SECOND = sized(1, 0.02)  # Of watching.


class Tabs:
    """Each asks as static/changes.js does, and fetches the page's banners when it is told of a change."""

    def __init__(self, port, cookie):
        self.port, self.cookie, self.waiting = port, cookie, 0

    async def get(self, connection, path):
        reader, writer = connection
        writer.write(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nCookie: sessionid={self.cookie}\r\n\r\n".encode())
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"HTTP/1.1 200"), head
        if length := re.search(rb"content-length: (\d+)", head, re.I):
            return await reader.readexactly(int(length[1]))
        self.waiting += 1
        body = await reader.readuntil(b"\r\n0\r\n\r\n")
        self.waiting -= 1
        return body

    async def tab(self, task, versions):
        connection, seen = await asyncio.open_connection("127.0.0.1", self.port), {task: "", **versions}
        try:
            while True:
                news = json.loads(re.search(rb"\{.*\}", await self.get(connection, f"/changes/?{urlencode(seen)}"))[0])
                seen |= news
                if news.keys() & versions.keys():
                    await self.get(connection, "/banners/")
        finally:
            connection[1].close()

    @contextmanager
    def open(self, tasks, versions):
        async def keep_open():
            tabs = []
            for task in tasks:
                tabs.append(asyncio.create_task(self.tab(task, versions)))
                await asyncio.sleep(0.01)  # All at once, they would overfill the server's queue.
            await asyncio.to_thread(closed.wait)
            assert not [tab.exception() for tab in tabs if tab.done()]

        closed, thread = threading.Event(), threading.Thread(target=lambda: asyncio.run(keep_open()))
        thread.start()
        try:
            eventually(lambda: self.waiting == len(tasks), 120)
            time.sleep(SECOND)
            yield
        finally:
            closed.set()
            thread.join()
            self.waiting = 0


class EventStreams(Tabs):
    """Each follows a task's events through the API."""

    def __init__(self, port, authorization):
        self.port, self.authorization, self.waiting = port, authorization, 0

    async def tab(self, task, _):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.port)
        head = f"Host: 127.0.0.1\r\nAuthorization: {self.authorization}"
        try:
            writer.write(f"GET /api/v1/tasks/{task}/events HTTP/1.1\r\n{head}\r\n\r\n".encode())
            await reader.readuntil(b"event: status")
            self.waiting += 1
            await reader.readuntil(b"\r\n0\r\n\r\n")
            raise AssertionError("The stream ended.")
        finally:
            writer.close()


def task_ids(api):
    """Of tasks that wait for a person, as those that are listened to do."""
    ids, cursor = [], None
    while len(ids) < LISTENERS:
        page = api.get("/tasks", params={"status": "awaiting_approval"} | ({"cursor": cursor} if cursor else {})).json()
        ids, cursor = ids + [task["id"] for task in page["items"]], page["next"]
    return ids[:LISTENERS]


def delays(api, provider, watch):
    """From the model's answer. `watch(task, release)` calls `release` once it waits, and returns when it has heard."""
    found = []
    for _ in range(CHANGES):
        go_on, asked = threading.Event(), len(provider.requests)
        provider.script.append(lambda _, go_on=go_on: go_on.wait(60) and answer("The news."))
        task, released = start(api), []
        eventually(lambda asked=asked: len(provider.requests) > asked)
        timer = threading.Timer(0.5, lambda go_on=go_on, at=released: (at.append(time.time()), go_on.set()))
        found.append((watch(task, timer.start) - released[0]) * 1000)
    return f"{percentile(found, 0.5):.0f} ms (at most {max(found):.0f})"


def task_list_p95(client):
    pages = [client.get("/tasks/").raise_for_status() for _ in range(sized(100, 2))]
    return percentile([page.elapsed.total_seconds() * 1000 for page in pages], 0.95)


def in_chromium(product, cookie, measure):
    seen = """() => new Promise((resolve) => new MutationObserver(() => {
        if (document.body.textContent.includes("The news.")) resolve(Date.now() / 1000);
    }).observe(document.body, { childList: true, subtree: true }))"""
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.context.add_cookies([{"name": "sessionid", "value": cookie, "url": product.url}])
        return measure(
            lambda task, release: (page.goto(f"{product.url}/tasks/{task}/"), release(), page.evaluate(seen))[2]
        )


def open_tabs(product, provider, process, api, client):
    tabs, versions = Tabs(product.port, client.cookies["sessionid"]), client.get("/changes/?system=&operations=").json()
    alone = task_list_p95(client)
    with tabs.open(task_ids(api)[:TABS], versions):
        busy = task_list_p95(client)
        yield f"with {TABS} tabs open the task list's p95 is {busy:.0f} ms, {busy / alone:.2f} times {alone:.0f} ms"
        shown = in_chromium(product, tabs.cookie, lambda watch: delays(api, provider, watch))
        told = delays(api, provider, lambda task, go: (go(), api.get(f"/tasks/{task}?wait=60"), time.time())[2])
        yield f"a model's answer is on an open page after {shown}, and with a waiting caller after {told}"


def idle_tabs(product, provider, process, api, client):
    tabs, versions = Tabs(product.port, client.cookies["sessionid"]), client.get("/changes/?system=&operations=").json()
    yield idle_cost("tabs", process, tabs.open(task_ids(api), versions))


def idle_streams(product, provider, process, api, client):
    streams = EventStreams(product.port, api.headers["Authorization"])
    yield idle_cost("event streams", process, streams.open(task_ids(api), {}))


def idle_cost(name, process, listening):
    memory, rest = megabytes(process), process.cpu_percent(5 * SECOND)
    with listening:
        eventually(lambda: process.cpu_percent(SECOND) < 20, 60)
        share, grown = (
            process.cpu_percent(30 * SECOND),
            megabytes(process),
        )  # Long enough for each to be sent its keep-alive.
    return (
        f"{LISTENERS:,} idle {name} add {grown - memory:.0f} MB ({grown / memory:.2f} times {memory:.0f} MB) "
        f"and {share - rest:.1f}% of a core (to {rest:.1f}% at rest)"
    )


PARTS = {part.__name__: part for part in (open_tabs, idle_tabs, idle_streams)}


def measure(product, provider, part):
    """Each part has a server of its own, which holds no memory that another has freed."""
    seed(product, finished=0, waiting=LISTENERS)
    process = psutil.Process(product.serve().pid)
    with product.api("demo") as api, browser(product, "demo") as client:
        eventually(lambda: process.cpu_percent(SECOND) < 15, 300)
        yield from part(product, provider, process, api, client)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, action="append")
    parser.add_argument("--part", choices=PARTS, action="append")
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    options = parser.parse_args()
    for database, name in itertools.product(options.database or DATABASES, options.part or PARTS):
        with installation(database) as installed:
            for line in measure(*installed, PARTS[name]):
                print(f"{database}: {line}", flush=True)
