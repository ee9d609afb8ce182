"""The real program and its workers, with receivers on loopback."""

import sqlite3
import threading
from contextlib import closing

from tests.support.database import FILE_NAME
from tests.support.product import eventually
from tests.support.provider import answer, call, propose
from tests.support.receiver import SECRET, Receiver

AGENTS = """
import os
from loops import Agent, Model, write_tool

@write_tool(sensitive=["card"])
def refund(card: str) -> str:
    return "done"

shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=[refund])
"""
# However slow the machine is, an address that hangs is then not given up on during the test.
PATIENCE = """
from loops.outbox import failure
failure.SECONDS_TO_ANSWER = 600
"""


def prepare(product, provider, agents=AGENTS, **variables):
    product.write_agents(agents, provider)
    product.env.update(COUNTERSIGN_WEBHOOK_SECRET=SECRET, **variables)
    product.add_user("dana", "operator")
    return product.api("dana")


def skip_wait(product, statement):
    with closing(sqlite3.connect(product.folder / "data" / FILE_NAME, isolation_level=None, timeout=60)) as database:
        assert database.execute(statement).rowcount == 1


def test_a_request_is_announced_recalled_and_ended_while_another_address_hangs(product, provider, receiver):
    released = threading.Event()
    with Receiver() as chat, Receiver() as hanging:
        hanging.script = [released.wait]
        addresses = {"COUNTERSIGN_WEBHOOK_URLS": f"{hanging.url} {receiver.url}"}
        api = prepare(product, provider, AGENTS + PATIENCE, COUNTERSIGN_NOTIFY_URLS=f"json://{chat.host}", **addresses)
        del product.env["COUNTERSIGN_URL"]
        product.serve()
        provider.script += [propose(call("refund", {"card": "4111-1111"})), answer("4111-1111 was not refunded.")]
        task = api.post("/tasks", json={"agent": "shop", "prompt": "Refund."}).json()
        eventually(lambda: chat.posts and hanging.posts)
        skip_wait(product, "UPDATE outbox_delivery SET due_at = created_at WHERE event = 'operation.reminder'")
        eventually(lambda: len(chat.posts) == 2)
        skip_wait(product, "UPDATE loops_operation SET expires_at = created_at")
        eventually(lambda: len(receiver.posts) == 2)
        assert len(hanging.posts) == 1
        released.set()
    asked, ended = (event["data"] for event in receiver.events())
    assert ended["link"] == f"http://localhost:{product.port}/tasks/{task['id']}/"
    assert ended["operations"][0]["state"] == "expired"
    assert [post.json()["title"] for post in chat.posts] == ["Approval needed (shop)", "Approval expires soon (shop)"]
    assert all(asked["link"] in post.json()["message"] for post in chat.posts)
    assert not [post for post in receiver.posts + chat.posts if b"4111-1111" in post.body]


def test_a_delivery_outlives_a_kill_and_two_workers_send_each_once(deployed, provider, receiver):
    api = prepare(deployed, provider, COUNTERSIGN_WEBHOOK_URLS=receiver.url)
    receiver.script = [(503, {"Retry-After": "4"})]
    deployed.serve()
    api.post("/tasks", json={"agent": "shop", "prompt": "Hello."})
    eventually(lambda: "attempt=1 failed" in deployed.log)
    deployed.kill()
    deployed.spawn("worker")
    deployed.serve()
    eventually(lambda: "Working for" in deployed.log)
    for _ in range(20):
        api.post("/tasks", json={"agent": "shop", "prompt": "Hello."})
    eventually(lambda: len(receiver.posts) >= 22, seconds=120)
    refused, *accepted = (post.headers["webhook-id"] for post in receiver.posts)
    assert refused in accepted and len(set(accepted)) == len(accepted) == len(receiver.events()) - 1


def test_a_bad_setting_stops_the_server_with_its_name(product):
    product.env["COUNTERSIGN_WEBHOOK_URLS"] = "http://127.0.0.1:1/hush"
    unsigned = product.command("serve", "--port", product.port)
    product.env.update(COUNTERSIGN_WEBHOOK_URLS="", COUNTERSIGN_NOTIFY_URLS="nosuchservice://hush")
    unknown = product.command("serve", "--port", product.port)
    for done, name in ((unsigned, "COUNTERSIGN_WEBHOOK_SECRET"), (unknown, "COUNTERSIGN_NOTIFY_URLS")):
        assert done.returncode == 1 and name in done.stderr
        assert "hush" not in done.stderr and "Traceback" not in done.stderr
