import pytest

from tests.support.product import eventually
from tests.support.provider import answer, call, propose

AGENTS = '''
import os, time
from pathlib import Path
from loops import Agent, Context, Model, ToolError, write_tool

@write_tool(subject="order", timeout=300, self_approval=True)
def refund(ctx: Context, order: str) -> str:
    """Refund an order. While the file `hold` exists, it does not return."""
    with open("ledger", "a") as ledger:
        print(ctx.operation_id, file=ledger)
    while Path("hold").exists():
        time.sleep(0.02)
    return "paid"

@refund.reconcile
def find(ctx: Context, order: str) -> str | None:
    return "paid" if ctx.operation_id in Path("ledger").read_text() else None

shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=[refund])
'''


class Shop:
    """A prompt that starts with A is an order to refund. Any other is simply answered."""

    def __init__(self, product, provider):
        self.product, self.provider, self.hold = product, provider, product.folder / "hold"
        product.write_agents(AGENTS, provider)
        (product.folder / "ledger").touch()
        provider.fallback = self.reply

    def reply(self, request):
        last = request["messages"][-1]
        asked = last["role"] == "user" and last["content"].startswith("A")
        return propose(call("refund", {"order": last["content"]})) if asked else answer("Done.")

    def open(self, *flags):
        self.server = self.product.serve(*flags)
        self.product.add_user("demo", "operator", "approver")
        self.api = self.product.api("demo")

    def worker(self):
        before = self.product.log.count("Working for")
        process = self.product.spawn("worker")
        eventually(lambda: self.product.log.count("Working for") > before)
        return process

    def start(self, prompt="Hello"):
        return self.api.post("/tasks", json={"agent": "shop", "prompt": prompt}).raise_for_status().json()["id"]

    def wait(self, task, status="completed"):
        eventually(lambda: self.api.get(f"/tasks/{task}").json().get("status") == status)
        return task

    def operation(self, task):
        return self.api.get("/operations", params={"task": task}).json()["items"][0]

    def approve(self, task):
        operation = self.operation(self.wait(task, "awaiting_approval"))
        self.api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()
        return task

    @property
    def ledger(self):
        return (self.product.folder / "ledger").read_text().split()


@pytest.fixture
def shop(product, provider):
    return Shop(product, provider)
