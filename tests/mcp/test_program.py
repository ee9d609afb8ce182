"""The manual's example, served by the real program."""

import json
import shutil
from pathlib import Path

import psutil

from tests.docs.pages import python_of
from tests.support.product import eventually
from tests.support.provider import call, propose


def test_a_write_whose_server_is_killed_is_reconciled_and_never_sent_again(product, provider):
    [source] = python_of("docs/mcp.md")
    model = 'Model("deepseek-flash")'
    assert model in source
    product.write_agents(source.replace(model, f'{model[:-1]}, base_url="{provider.url}")'), provider)
    product.env["SHOP_KEY"] = "hush"
    shutil.copy(Path(__file__).with_name("shop_server.py"), product.folder)
    ledger = product.folder / "shop-data" / "ledger"
    ledger.parent.mkdir()
    ledger.touch()
    product.add_user("dana", "operator")
    product.add_user("sam", "approver")
    api, program = product.api("dana"), psutil.Process(product.serve().pid)

    provider.script.append(propose(call("refund", '{"order_id": "A1", "amount": 9.90, "then": "wait"}')))
    task = api.post("/tasks", json={"agent": "support", "prompt": "Refund.", "context": {"customer_id": "C7"}}).json()
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    assert operation["changes"] == {"Paid": ["49.9", "40.00"]}
    product.api("sam").post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
    eventually(ledger.read_text)
    [first] = program.children()
    first.kill()

    eventually(lambda: api.get(f"/tasks/{task['id']}").json()["status"] == "completed")
    assert provider.told() == [{"ok": True, "data": {"refunded": True}}]
    assert json.loads(ledger.read_text()) == {"order_id": "A1", "amount": 9.9, "key": operation["id"], "customer": "C7"}
    [second] = program.children()
    product.kill()
    eventually(lambda: not second.is_running() or second.status() == psutil.STATUS_ZOMBIE)
