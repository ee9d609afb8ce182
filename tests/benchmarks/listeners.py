"""What open tabs cost, and how soon a change is heard. Each stand-in for a tab has a connection of its own.

Usage: python -m tests.benchmarks.listeners [--database sqlite]
"""

import argparse
import asyncio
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

from tests.benchmarks.installation import DATABASES, installation, percentile, seed
from tests.benchmarks.pages import browser, p95
from tests.benchmarks.processes import megabytes, start
from tests.support.product import eventually
from tests.support.provider import answer

TABS, LISTENERS, CHANGES = 500, 2000, 15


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
            tabs = [asyncio.create_task(self.tab(task, versions)) for task in tasks]
            await asyncio.to_thread(closed.wait)
            assert not [tab.exception() for tab in tabs if tab.done()]

        closed, thread = threading.Event(), threading.Thread(target=lambda: asyncio.run(keep_open()))
        thread.start()
        try:
            eventually(lambda: self.waiting == len(tasks), 120)
            time.sleep(1)
            yield
        finally:
            closed.set()
            thread.join()
            self.waiting = 0


def task_ids(api):
    ids, cursor = [], None
    while len(ids) < LISTENERS:
        page = api.get("/tasks", params={"cursor": cursor} if cursor else {}).json()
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


def measure(product, provider):
    seed(product, finished=LISTENERS, waiting=0)
    server = product.serve()
    process = psutil.Process(server.pid)
    with product.api("demo") as api, browser(product, "demo") as client:
        ids, tabs = task_ids(api), Tabs(product.port, client.cookies["sessionid"])
        eventually(lambda: process.cpu_percent(1) < 15, 300)
        versions = client.get("/changes/?system=&operations=").json()
        alone, memory, rest = p95(client, ["/tasks/"]), megabytes(server), process.cpu_percent(5)
        with tabs.open(ids[:TABS], versions):
            busy = p95(client, ["/tasks/"])
            yield f"with {TABS} tabs open the task list's p95 is {busy:.0f} ms, {busy / alone:.2f} times {alone:.0f} ms"
            shown = in_chromium(product, tabs.cookie, lambda watch: delays(api, provider, watch))
            told = delays(api, provider, lambda task, go: (go(), api.get(f"/tasks/{task}?wait=60"), time.time())[2])
            yield f"a model's answer is on an open page after {shown}, and with a waiting caller after {told}"
        with tabs.open(ids, versions):
            share = process.cpu_percent(26) - rest  # Long enough for each to be sent its keep-alive.
            yield f"{LISTENERS:,} idle listeners add {megabytes(server) - memory:.0f} MB and {share:.1f}% of a core"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=DATABASES, action="append")
    resource.setrlimit(resource.RLIMIT_NOFILE, (2 * LISTENERS, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    for database in parser.parse_args().database or DATABASES:
        with installation(database) as parts:
            for line in measure(*parts):
                print(f"{database}: {line}", flush=True)
