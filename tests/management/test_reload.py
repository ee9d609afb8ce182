import signal
from contextlib import suppress

import httpx
import psutil
import pytest

from tests.support.product import eventually
from tests.support.provider import call, propose

AGENTS = """
import os, pathlib, time
from loops import Agent, Model, write_tool
from wording import INSTRUCTIONS

@write_tool(self_approval=True)
def refund() -> str:
    with open("ledger", "a") as ledger:
        ledger.write("paid")
    while not pathlib.Path("go on").exists():
        time.sleep(0.02)
    return "done"

model = Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"])
shop = Agent("shop", model=model, tools=[refund], instructions=INSTRUCTIONS)
"""


@pytest.fixture
def word(product, provider):
    """Rewrites a module that the agents file imports."""

    def word(source):
        (product.folder / "wording.py").write_text(f"INSTRUCTIONS = {source}\n")

    product.write_agents(AGENTS, provider)
    word('"First."')
    return word


def has_started(product, times):
    return product.log.count("Ctrl-C stops it.") == times


def test_an_edit_waits_for_the_write_and_a_broken_one_is_reported(product, provider, word):
    product.add_user("dana", "operator", "approver")
    api = product.api("dana")
    product.serve("--reload")
    provider.script.append(propose(call("refund", {})))
    task = api.post("/tasks", json={"agent": "shop", "prompt": "Refund."}).json()
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
    eventually((product.folder / "ledger").exists)

    (product.folder / "test_shop.py").touch()  # No reason to restart, so the next change is named.
    word("oops")
    eventually(lambda: "wording.py changed" in product.log)
    (product.folder / "go on").touch()
    eventually(lambda: "Nothing is being served" in product.log)
    assert "wording.py, line 1: NameError" in product.log and "Traceback" not in product.log

    word('"Again."')
    eventually(lambda: has_started(product, 2))
    eventually(lambda: api.get(f"/tasks/{task['id']}").json()["status"] == "completed")
    assert provider.told() == [{"ok": True, "data": "done"}] and (product.folder / "ledger").read_text() == "paid"
    api.post("/tasks", json={"agent": "shop", "prompt": "Hello."})
    eventually(lambda: provider.requests[-1]["messages"][0]["content"].startswith("Again."))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_server_is_left_behind(product, word, number):
    reloader = product.serve("--reload")
    eventually(lambda: has_started(product, 1))
    [server] = psutil.Process(reloader.pid).children()
    reloader.send_signal(number)
    assert reloader.wait(60) == (0 if number == signal.SIGINT else -number)
    with suppress(psutil.NoSuchProcess):
        eventually(lambda: server.status() == psutil.STATUS_ZOMBIE)
    with pytest.raises(httpx.ConnectError):
        httpx.get(product.url, trust_env=False)


def test_there_must_be_agents_to_watch(product):
    assert "countersign init" in product.command("serve", "--reload", "--port", product.port).stderr
